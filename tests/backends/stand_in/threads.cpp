// Runs a grid on one CPU thread. Where a kernel has barriers, each thread of a block gets a stack of its own.
#include <setjmp.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

static struct Thread {
  jmp_buf place;
  State state;
  bool has_started;
  char stack[1 << 15];
} threads[1024];
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** arguments;

extern "C" {
Dimensions gridDim, blockDim, blockIdx, threadIdx;
unsigned thread_number;
char shuffled[1024][16];

static void pause_in(State state) {
  threads[thread_number].state = state;
  if (!_setjmp(threads[thread_number].place)) _longjmp(scheduler, 1);
}

void wait_for_block() { pause_in(AT_BLOCK_BARRIER); }
void wait_for_warp() { pause_in(AT_WARP_BARRIER); }

static void serve() {
  for (;;) {
    kernel(arguments);
    pause_in(DONE);
  }
}

static void become(unsigned number) {
  thread_number = number;
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
}

static void resume(unsigned number) {
  Thread& thread = threads[number];
  become(number);
  if (_setjmp(scheduler)) return;
  if (thread.has_started) _longjmp(thread.place, 1);
  thread.has_started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = thread.stack, .ss_size = sizeof thread.stack};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

static unsigned count(State state, unsigned first, unsigned end) {
  unsigned found = 0;
  for (unsigned n = first; n < end; n++) found += threads[n].state == state;
  return found;
}

// Whether some threads ended while others waited for them.
static bool run_in_step(unsigned size) {
  bool missed = false;
  for (unsigned n = 0; n < size; n++) threads[n].state = READY;
  for (unsigned done = 0; done < size;) {
    for (unsigned first = 0; first < size; first += 32) {
      const unsigned end = first + 32 < size ? first + 32 : size;
      for (bool is_first = true; is_first || count(AT_WARP_BARRIER, first, end); is_first = false)
        for (unsigned n = first; n < end; n++)
          if (is_first ? threads[n].state != DONE : threads[n].state == AT_WARP_BARRIER) resume(n);
    }
    done = count(DONE, 0, size);
    missed |= done > 0 && done < size;
  }
  return missed;
}

int launch(void (*function)(void**), void** args, unsigned x, unsigned y, unsigned z, unsigned block_x,
           unsigned block_y, unsigned block_z, unsigned waits, unsigned backwards) {
  const unsigned size = block_x * block_y * block_z, blocks = x * y * z;
  int missed = 0;
  kernel = function, arguments = args, gridDim = {x, y, z}, blockDim = {block_x, block_y, block_z};
  for (unsigned b = 0; b < blocks; b++) {
    const unsigned block = backwards ? blocks - 1 - b : b;
    blockIdx = {block % x, block / x % y, block / x / y};
    if (waits) missed |= run_in_step(size);
    for (unsigned n = 0; !waits && n < size; n++) {
      become(backwards ? size - 1 - n : n);
      kernel(arguments);
    }
  }
  return missed;
}
}
