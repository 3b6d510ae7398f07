/** What a notebook's kernel says about nbdispatch, and the requests that change it. */

import type { ISessionContext } from '@jupyterlab/apputils';
import type { IRenderMime } from '@jupyterlab/rendermime';
import { type Kernel, KernelMessage } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

/** A kernel that `isDirect` answers while cells run, and tells of each change by itself. */
export type State =
  { kind: 'absent' } | { kind: 'installed' } | { kind: 'loaded'; policy: string; isDirect: boolean };

type Bundle = IRenderMime.IMimeModel['data'];
interface IValue {
  status: string;
  data: Bundle;
  evalue: string;
}

const COMM_ID = 'nbdispatch';
const FRONTEND = "__import__('nbdispatch.notebook.frontend', fromlist=['state'])";

// It imports nothing that the user has not: NumPy reads its environment variables only once.
const PROBE = `${FRONTEND}.state() if 'nbdispatch.notebook.extension' in __import__('sys').modules
  else 'installed' if __import__('importlib.util').util.find_spec('nbdispatch') else 'absent'`;

function parse(text: string): State {
  const [kind, ...policy] = text.split(' ');
  if (kind === 'loaded' || kind === 'direct') {
    return { kind: 'loaded', policy: policy.join(' '), isDirect: kind === 'direct' };
  }
  return { kind: kind === 'installed' ? kind : 'absent' };
}

export class Link {
  state: State = { kind: 'absent' };
  /** Grows whenever the kernel is replaced or restarted. */
  generation = 0;
  readonly changed = new Signal<this, void>(this);
  private cellHasRun = false;
  private isAsking = false;
  private mustAskAgain = false;

  constructor(private readonly session: ISessionContext) {
    session.kernelChanged.connect(() => this.forget());
    session.statusChanged.connect((_, status) => {
      if (['restarting', 'autorestarting', 'dead'].includes(status)) {
        this.forget();
      }
    });
    session.connectionStatusChanged.connect(() => void this.refresh());
    session.iopubMessage.connect((_, message) => this.follow(message));
    void this.refresh();
  }

  async load(): Promise<void> {
    await this.request('load');
  }

  async choose(policy: string): Promise<void> {
    await this.request('choose', policy);
  }

  /** The panel, as the data of an output. */
  panel(): Promise<Bundle | null> {
    return this.request('sidebar');
  }

  private get isDirect(): boolean {
    return this.state.kind === 'loaded' && this.state.isDirect;
  }

  private async request(call: string, ...args: string[]): Promise<Bundle | null> {
    const kernel = this.session.session?.kernel;
    let value;
    if (kernel && this.isDirect) {
      value = await askDirectly(kernel, call, args).catch(() => null);
    } else {
      value = await this.evaluate(`${FRONTEND}.${call}(*${JSON.stringify(args)})`);
      await this.refresh();
    }
    if (value?.status === 'error') {
      throw new Error(value.evalue);
    }
    return value?.data ?? null;
  }

  private forget(): void {
    this.generation++;
    this.state = { kind: 'absent' };
    this.changed.emit();
    void this.refresh();
  }

  /** Only a cell or a widget can change the policy. Silent requests, ours included, announce no input. */
  private follow(message: KernelMessage.IMessage): void {
    const news = dataOf(message)?.news;
    if (typeof news === 'string') {
      this.state = parse(news);
      this.changed.emit();
    } else if (this.isDirect) {
      return;
    } else if (KernelMessage.isExecuteInputMsg(message)) {
      this.cellHasRun = true;
    } else if (KernelMessage.isStatusMsg(message) && message.content.execution_state === 'idle') {
      const cause = (message.parent_header as Partial<KernelMessage.IHeader>).msg_type;
      const isClick = cause === 'comm_msg' && this.state.kind === 'loaded';
      if (isClick || (cause === 'execute_request' && this.cellHasRun)) {
        this.cellHasRun &&= isClick;
        void this.refresh();
      }
    }
  }

  private async refresh(): Promise<void> {
    this.mustAskAgain = true;
    if (this.isAsking) {
      return;
    }
    this.isAsking = true;
    while (this.mustAskAgain) {
      this.mustAskAgain = false;
      const generation = this.generation;
      const value = await this.evaluate(`(${PROBE})`);
      if (value && generation === this.generation) {
        const repr = value.data?.['text/plain'];
        this.state = parse(typeof repr === 'string' ? repr.slice(1, -1) : '');
        this.changed.emit();
      }
    }
    this.isAsking = false;
  }

  /** Null where there is no Python kernel to ask, or it went away meanwhile. */
  private async evaluate(expression: string): Promise<IValue | null> {
    const kernel = this.session.session?.kernel;
    try {
      return kernel && (await isPython(kernel)) ? await ask(kernel, expression) : null;
    } catch {
      return null;
    }
  }
}

function dataOf(message: KernelMessage.IMessage): Record<string, unknown> | null {
  const isOurs = KernelMessage.isCommMsgMsg(message) && message.content.comm_id === COMM_ID;
  return isOurs ? message.content.data : null;
}

async function askDirectly(
  kernel: Kernel.IKernelConnection,
  call: string,
  args: string[],
): Promise<IValue | null> {
  const request = KernelMessage.createMessage<KernelMessage.ICommMsgMsg<'shell'>>({
    msgType: 'comm_msg',
    channel: 'shell',
    username: kernel.username,
    session: kernel.clientId,
    content: { comm_id: COMM_ID, data: { call, args } },
  });
  let answer: unknown = null;
  const future = kernel.sendShellMessage(request, false);
  future.onIOPub = (message) => {
    answer ??= dataOf(message);
  };
  await future.done;
  return answer as IValue | null;
}

async function isPython(kernel: Kernel.IKernelConnection): Promise<boolean> {
  return kernel.connectionStatus === 'connected' && (await kernel.spec)?.language === 'python';
}

async function ask(kernel: Kernel.IKernelConnection, expression: string): Promise<IValue | null> {
  const request = { code: '', silent: true, stop_on_error: false, user_expressions: { value: expression } };
  // A cell that fails takes the requests queued behind it along.
  for (let attempt = 0; attempt < 5; attempt++) {
    const { content } = await kernel.requestExecute(request).done;
    if (content.status === 'ok') {
      return content.user_expressions.value as unknown as IValue;
    }
  }
  return null;
}
