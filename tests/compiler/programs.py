"""Random loop programs, as self-contained source text for `oracle.assert_same`.

Each program draws a few features, so that many stay within what compiles. Many raise.
"""

import ast
import collections
import random
import re
import textwrap

FEATURES = {
    "arrays": 0.65, "grids": 0.25, "slices": 0.25, "vectors": 0.25, "linalg": 0.3, "lists": 0.3, "dicts": 0.2,
    "objects": 0.2, "strings": 0.12, "numpy": 0.5, "narrow": 0.3, "float32": 0.25, "complex": 0.2,
    "edges": 0.45, "math": 0.35, "builtins": 0.5, "ufuncs": 0.25, "logic": 0.5, "comprehensions": 0.2,
    "calls": 0.35, "draws": 0.25, "print": 0.15, "try": 0.12, "nests": 0.4, "wild": 0.25,
}  # fmt: skip
"""The share of programs that have each. `wild` is for what may well raise, and is also on inside a `try`."""

# A line is a kind, the features that it needs, and its alternatives. `$kind` stands for a random one.
# An expression's kind is a small letter, and ends in its capital: i for an int or int64, n for any NumPy
# integer, f a float, r any of those, z a complex number, c a condition, and v a vector of three.
# No product or power has two Python ints of unbounded size, so ints grow slowly.
GRAMMAR = """
digit: 1; 2; 3; 4; 5; 7
few: 3; 4; 5
turns: 3; 4; 5; 6; 7; 8; 9; 10; 11; 12
add: +; -
op: +; -; *
div: /; /; //; %
bit: &; |; ^
cmp: <; <=; >; >=; ==; !=
any: +; -; /; //; %; &; |; ^; >>; <; ==
extreme: min; max
reduce: sum; sum; min; max; mean
int: 0; 1; 2; 3; (-1); (-7); 10; 255; 1000; True; False
int numpy: np.int64(3); np.int64(-5); np.int64(0); np.int64(100)
int edges: 0; (2**31); (2**53 + 1); (2**62); (2**63 - 1); (-2**63); (-2**31 - 1)
float: 0.5; 1.0; (-1.5); 0.1; 2.5; (-0.3); 0.001; 12.0; $noise; $noise; $noise; $noise
float numpy: np.float64($noise); np.float64(-2.25); np.float64(3.0); np.pi
float float32: np.float32(0.3); np.float32(-1.5); np.float32(7.0)
float edges: $edge; $edge; $real($edge)
edge: 0.0; (-0.0); np.inf; (-np.inf); np.nan; 1e308; 1e200; 5e-324; 1e-200; 2.0**53; 1e-40; 3e38
real: np.float64
real float32: np.float32
narrow: np.$type($digit); np.$type(100); np.$type(0)
narrow edges: np.$type(127); (~np.$type(0)); $limit
complex: 1j; (0.5 - 0.25j); (-0.8 + 0.156j); np.complex128(0.3 + 0.7j)
complex edges: 0j; complex($edge, $edge); np.complex128(complex($edge, 1))
at: 0; 1; 2; -1; -2; $index; $index; $index; $index - 1; -$index; $I % 6
at wild: $index + 1; $index; $index; $index; $I % 7 - 3
axis: 0; 1; 2; -1; $index % 3
span: :4; 1:5; 2:6; -4:; 3::-1; 4:0:-1; -5:-1
key: 'p'; 'q'; 3; (1, 2)
I: i; j; i; j; t; $index; $whole; $int
I arrays: ks[$at]
I lists: ns[$at]; table[$axis][$at]; len(xs); len(out)
I dicts: counts.get($index, 0); len(counts)
I objects: box.count
I strings: ord($char); len(text)
char: text[$at]; 'a'; $letter; $letter
N: m; m; $narrow
N arrays: ms[$at]
F: x; y; x; y; $item; $item; $float
F arrays: a[$at]; b[$at]
F grids: grid[$at, $at]; grid[$at][$at]; other[$at, $at]
F vectors: u[$axis]; v[$axis]; mat[$axis, $axis]
F lists: xs[$at]; fixed[$at]
F dicts: d[$key]; d.get('missing', 0.5)
F objects: box.value; box.data[$at]; box.rate
R: $F; $F; $I; p; p
R narrow: $N; $N; np.True_; p
Z: z; z; $complex
Z arrays: zs[$at]
C: ok; ($R $cmp $R); ($index % 2 == 0); (t > $digit)
V: u; v; u; v; mat[$axis]; mat[:, $axis]
V arrays: a[:3]; b[-3:]; u
i: ($i $add $i); ($i * $digit); ($i // $digit); ($i % $digit); ($i % -$digit); (-$i); ($i $bit $i)
i: ($i % 1009 * $I); ($i // ($I or 3)); ($i % ($I or -2)); (~($i + 0)); ($i >> $digit); ($i << $digit)
i: (($i % 100) ** $digit); ($i + $c); (int($i) % 2**40 * (int($I) % 2**40)); ($i >> $I % 70)
i builtins: abs($i); $extreme($i, $i); int($c); divmod($i, $digit)[1]; pow(int($i), 3, 101)
i builtins: int($tame); round($tame); round($i, -1)
i math: math.floor($tame); math.ceil($tame); math.gcd($i, 12); math.isqrt(abs(int($i))); math.trunc($tame)
i logic: ($i if $c else $i); ($i or $i); ($i and $i); (j := $i)
i draws: rng.integers(10); rng.integers(-5, 5); np.random.randint(9); random.randint(1, 6); rng.poisson(3.0)
i comprehensions: sum($each_i); $extreme($each_i); len([$each_r])
i calls: tick(); depth($I % 5); find($f); next_id()
i wild: ($i // $i); ($i % $i); int($f); round($f); ($i $op $N); ($I % 9 << $I % 70); (2 ** ($I % 70))
tame: min(99.5, max(-99.5, $f))
n: ($n $op $n); ($n $op $digit); ($digit $op $n); ($n // $n); ($n % $n); (-$n); abs($n); ($n + $c)
n: ($N $bit $digit); ($N << $digit); ($N >> $digit); ($n ** $digit); np.$type($i % 100); $extreme($n, $n)
n wild: ($n $op $i); ($n $bit $n); ($n ** $N); ($n << $n); np.$type($r)
f: ($f $op $r); ($r $op $f); ($f $op $f); (-$f); (0.5 * $f $add $f)
f: ($f $div $digit); ($r $div ($f or 1.5)); ($r / ($r or 2)); ($F ** 2); (abs($f) ** 0.5); ($tame ** $digit)
f numpy: ($r $div $real($r)); ($real($f) ** $R); $real($r); ($f * $c)
f builtins: abs($f); $extreme($f, $f); $extreme(0.0, $f, $F); float($r); round($f, 2); divmod($f, 1.5)[0]
f builtins: pow($tame, 2); sum(($f, $r, $F)); $extreme([$f, $F])
f math: math.$total($f); math.$periodic($tame); math.sqrt(abs($f)); math.log(abs($f) + 1); math.exp($tame)
f math: math.atan2($r, $r); math.hypot($r, $r); math.fmod($tame, 2.5); math.copysign($f, -1)
f ufuncs: np.$unary($f); np.$unary($f); np.$binary($f, $r); np.sqrt(abs($r)); np.clip($f, -1, 2)
f logic: ($f if $c else $f); ($f or $f); ($f and $f); (y := $f)
f complex: abs($z); $z.real; $z.imag
f slices: $part.$reduce(); np.$reduce($piece); np.dot($piece, $part)
f slices grids: grid.$reduce(); np.sum(np.abs(grid - other)); grid[$span, $span].$reduce()
f vectors: np.dot($v, $v); ($v @ $v); np.linalg.norm($v); $v.$reduce(); np.$reduce($v); $v[$axis]; sum($v)
f vectors linalg: np.linalg.det($matrix); np.trace($matrix)
f lists builtins: sum(xs); $extreme(xs); sum(fixed)
f draws: rng.random(); rng.normal(); rng.normal($F, 2.0); rng.exponential(0.9); rng.uniform(-1, 1)
f draws: np.random.rand(); np.random.randn(); np.random.normal(0, 2); random.random(); random.gauss(0, 1)
f comprehensions: sum($each_f); $extreme($each_f); [$each_f][-1]; np.array([$each_f]).$reduce()
f calls: helper($f, $i); helper($f, $I, $F); helper($F, y=$f, i=$I); blend($f, $r); blend($f, weight=$F)
f calls: log($f); halve($f, $digit); scale($f)
f calls arrays: poke(a, $at, $f); poke(b, $at, $F)
f calls objects: box.add($f); box.step($f, $i); box.step(i=$I, x=$F)
f calls print: shout($f)
f wild: ($r / $r); ($f $div $r); math.$partial($f); math.pow($r, $R); math.$periodic($f); ($F ** $R)
total: atan; tanh; erf; fabs; asinh
periodic: sin; cos; tan
partial: sqrt; log; exp; acos; log10; log1p; log2; sinh; expm1
unary: sqrt; exp; log; sin; cos; tanh; abs; floor; ceil; rint; sign; square; arctan; log1p; cbrt
binary: maximum; minimum; arctan2; hypot; add; multiply; divide; power; mod
r: $f; $f; $i
r narrow: $n; ($n $op $f); ($n / $n)
r logic: ($r if $c else $r); ($r or $r); ($c and $f); (p := $r); $f; $i
r builtins: $extreme($r, $r); abs($r); $extreme(0, $f); $f
r wild: ($R $any $R); ($c $any $c); ($r $add $r)
z: ($z $op $z); ($z $op $r); ($r $op $z); ($z / ($z or 1j)); ($z / $digit); complex($f, $F); (-$z)
z: $z.conjugate(); ($Z ** 2); (0.5 * $z + $complex); np.complex128($z)
z ufuncs: np.exp($z); np.sqrt($z); np.conj($z); (np.complex128($z) / $r)
z wild: ($z / $r); ($Z ** $R); ($z // $R)
c: ($r $cmp $r); ($f $cmp $f); ($i $cmp $i); ($i % 3 == 0)
c logic: ($c and $c); ($c or $c); (not $r); ($r $cmp $r $cmp $r); ($c $bit $c); ($I in (1, 2, 5))
c narrow: ($n $cmp $i); ($n $cmp $r); np.bool_($r)
c complex: ($z == $r); ($z != $z); (abs($z) > 2); bool($z)
c math: math.isnan($f); math.isfinite($r); math.isinf($f)
c ufuncs: np.isnan($f); np.isfinite($f); np.logical_and($r, $c)
c strings: ($char $cmp $char); ($char in 'aeg')
c dicts: ($index in counts)
c vectors: ($v > $F).any(); np.all($v $cmp $v)
c comprehensions: any($each_c); all($each_c)
v: ($v $op $v); ($v $op $f); ($F * $v); ($v / $r); (-$v); ($V ** 2); ($v + 0.1 * $v)
v: np.array([$f, $r, $F]); np.zeros(3); np.ones(3); $v.copy(); np.cross($v, $v); (mat @ $v); $v[::-1]
v ufuncs: np.$unary($v); np.$binary($v, $v); np.where($v > 0, $v, $F); np.zeros_like($v)
v linalg: np.linalg.solve($matrix, $v); (np.linalg.inv($matrix) @ $v); np.dot($v, $matrix); $matrix.sum(0)
v draws: rng.normal(size=3); rng.random(3); np.random.randn(3); ($v + rng.standard_normal(3))
v calls: field($f, $v)
matrix: mat; mat.T; (mat @ mat.T); (mat + np.eye(3)); (mat + 0.01 * np.outer($V, $V))
part: a[$span]; b[$span]
part grids: grid[$at, $span]; other[$span, $at]
piece: $part; ($part $op $part); ($part * $F $add $part); ($part / $R); np.$unary($part); $part.copy()
do: x = $f; y = $f; x $op= $r; y $add= $f; x = 0.5 * x + $f; y /= $digit; x, y = y, $f
do: i = $i; j = $i; i $add= $i; j $bit= $i; j //= $digit; i = $i % 1000; i, j = j, $i
do: p = $r; p $add= $r; p = $i if $c else $f; ok = $c; x = y = $f; p, x = x, $f
do narrow: m = $n; m $op= $n; m += 1; p = $n
do narrow arrays: ms[$at] = $i % 100; ms[$at] $op= ms[$at]; ms[$at] += 1; flags[$at] = $r; ok = flags[$at]
do complex: z = $z; z $op= $z; z = z * z + $complex; w = $z if $c else $r
do complex arrays: zs[$at] = $z; zs[$at] $op= $r; z = $z
do arrays: a[$at] = $r; b[$at] $op= $f; a[$at] += $r; a[$index], b[$at] = b[$at], $F
do arrays: ks[$at] = $i % 1000; ks[$at] $add= $digit; a[ks[$at] % 6] = $f; a, b = b, a; b[$at] = $f
do arrays wild: ks[$at] = $r; ks[$at] += $f; a[$i] = $f; frozen[$at] = $f; x = frozen[$I]
do arrays: x $add= frozen[$at]; a[$at] = frozen[$at] * $f; b[$at] /= $r
do grids: grid[$at, $at] = $r; grid[$at, $at] $op= $f; other[$at][$at] += $f; grid, other = other, grid
do slices: $part = $piece; $part $op= $piece; $part = $r; a[1:] = a[:-1]; a[:-1] += b[1:]; b[:] = a[::-1]
do slices: a[1:-1] = 0.5 * (a[2:] + b[:-2]); b = a.copy(); a[:$index] = $f; b = a * $F; a[::2] *= $F
do slices grids: grid[$at] = other[:, $at]; grid[$span, $span] $add= other[$span, $span]; other = grid.copy()
do slices grids: grid[1:-1, 1:-1] = 0.25 * (grid[2:, 1:-1] + other[1:-1, :-2]) - $F; grid[:, 0] = grid[:, 1]
do vectors: u = $v; v = $v; u $op= $v; v *= $F; u, v = v, $v; u = u + 0.1 * $v; x, y, p = $v
do vectors: u[$axis] = $f; v[:] = $v; mat[$axis] += 0.01 * $v; track[$at] = $v; out.append($v)
do vectors linalg: mat = 0.5 * mat + np.linalg.inv($matrix); mat[$axis, $axis] += 0.1; u = $v
do lists: out.append($r); out.append(($i, $F)); xs[$at] = $f; xs[$at] $op= $r; ns[$at] $add= $i
do lists: table[$axis][$at] = $i; table[$axis][$at] += 1; xs[0], xs[$at] = xs[$at], xs[0]
do lists: if out: w = out.pop(); if len(xs) < 12: xs.append($f); if len(xs) > 6: y = xs.pop()
do lists wild: w = out.pop(); w = out[$at]; fixed[$at] = $f; x, y = xs[:$index]
do dicts: d[$key] = $f; d[$key] $op= $r; counts[$index] = counts.get($index, 0) + 1; counts[$I % 4] = $i
do dicts wild: counts[$index] += 1; x = d[$I]
do objects: box.value = $f; box.value $op= $r; box.count += 1; box.data[$at] $add= $f; box.rate = $F
do draws: x += rng.normal(); if random.random() < 0.5: y = $f; i = random.randrange(7)
do comprehensions: w = [$each_r]; w = tuple($each_r); x = sum($each_f)
do calls: helper($f, $i); x, j = both($f, $i); x += helper($F, $I) * x; i += tick() + i; y = log($f) - log(y)
do print: print(t, $r); if t % 3 == 0: print(f'{x:.3f}', $i); print($f, end=' ')
fault: y = 1 / ($digit + 1 - t); i = 7 % (t - $few); x = a[3 * t]; xs[-3 * t] = $f; y = math.sqrt($few - t)
fault: x = $f + math.log($few - t) + $f; a[t * t] = $f; ms[0] = 2 ** (9 * t - 9); j = int(1e300 * 1e3**t)
fault: assert t < $few, t; if t == $few: raise ValueError(x); y = 10.0 ** (100 * t); i = 1 << $few - t
fault: if t > $digit: frozen[0] = $f; x = d['p' if t < $few else 'r']; y = (x if t < $few else None) + 1
fault: x = log($f) + poke(a, 3 * t, $f); y = tick() + blend(x, 1) / (t - $few); if t > $digit: x = undefined
fault: u = np.linalg.solve(np.eye(3) * ($few - t), u); a[:3] = b[:max(3, t)]; x = rng.normal(0, 2.5 - t)
over: @index in range($few); @index in range(6); @index in range(1, 6); @index in range(5, -1, -2)
over: @whole in range($turns); @whole in range(-3, 20, $few); @whole in range(9, -9, -$few)
over: @index in range(t % 3, 6); @index in reversed(range(6)); @whole in (3, -1, True, 8); _ in range($turns)
over edges: @whole in range(2**63 - 3, 2**63 + 2); @whole in range(-2**63, 2**63, 2**62)
over arrays: @item in a; @item in b[::-1]; @whole in ks; @index, @item in enumerate(a[:6])
over arrays: @whole in np.arange(5); @item, @whole in zip(a, ks); @item in np.linspace(0, 1, $turns)
over arrays lists: @whole, (@item, @whole) in enumerate(zip(b, ns), 1); @item in reversed(a)
over lists: @item in xs; @whole in ns; @item in fixed; @item in reversed(xs); @whole in range(len(xs))
over dicts: w_ in d; @item in d.values(); w_, @item in d.items()
over strings: @letter in text; @whole, @letter in enumerate(text); @letter, @letter in zip(text, text[1:])
over vectors: @item in u; @item, @item, @item in mat; @index, (@item, @item, w_) in enumerate(track)
layout: ; ; ; .repeat(2)[::2]; [::-1]; .repeat(3)[::-3]
order: ; ; .T; .copy('F'); [::-1]; .repeat(2, 1)[:, ::2]
dtype: float
dtype float32: np.float32
"""

# What a name starts as. A program sets up only the names that it uses.
VALUES = {
    "t": "0", "i": "$int", "j": "$int", "x": "$float", "y": "$float", "p": "$int; $float; 0", "m": "$narrow",
    "z": "$complex", "w": "None", "ok": "True; False; np.False_", "text": "'gattaca'; 'a\u00f1b\u20acdefg'",
    "a": "np.array($floats, $dtype)$layout",
    "b": "np.array($floats, $dtype)$layout; np.zeros(len(a)); a; a[::-1]; a[:]",
    "ks": "np.array($ints, np.int64)$layout",
    "ms": "np.array($ints).astype(np.$type)$layout; ks.repeat(1).view(np.$type)[:6]; ks.view(np.uint64)",
    "zs": "(np.array($floats) + 0.5j)$layout", "flags": "np.arange(6) % 2 == 0",
    "frozen": "np.broadcast_to(a, a.shape); np.broadcast_to(1.5, 6)",
    "grid": "np.sin(np.arange(36, dtype=$dtype)).reshape(6, 6)$order",
    "other": "np.ones((6, 6))$order; grid; grid.T; grid[::-1]; grid * 2",
    "u": "np.array([$float, 1.0, $float], $dtype)", "v": "np.array([0.5, $float, -2.0]); np.zeros(3); u",
    "mat": "np.array([[4, 1, 0.5], [0.3, 3, -1], [1, 0.2, 5]], $dtype)$order", "track": "np.zeros((6, 3))",
    "xs": "$floats; np.array($floats).tolist(); list(np.array($floats))", "fixed": "tuple($floats[:6])",
    "ns": "$ints; np.array($ints, np.int64).tolist()", "out": "[]", "seen": "[]",
    "table": "[$ints, $ints, $ints]; [[0] * 6] * 3; np.arange(18).reshape(3, 6).tolist()",
    "d": "{'p': $float, 'q': $float, 3: 0.0, (1, 2): 1.5}", "counts": "{}; {0: 1, 2: 5}", "box": "Box()",
    "rng": "np.random.default_rng($digit); np.random.Generator(np.random.MT19937($digit))",
    "next_id": "counter($digit)", "scale": "(lambda by: lambda value: value * by)($float)",
}  # fmt: skip
FUNCTIONS = {
    "blend": "def blend(one, two=2, *, weight=0.25):\n return weight * one + (1 - weight) * two",
    "both": "def both(one, two):\n return one / 2, two + 1",
    "tick": "def tick():\n global i\n i += 1\n return i",
    "log": "def log(value):\n out.append(value)\n return value",
    "shout": "def shout(value):\n value = value * 2\n print(value)\n return value + 1",
    "poke": "def poke(array, at, value):\n old = array[at]\n array[at] = value\n return old",
    "depth": "def depth(n):\n return 1 if n < 2 else depth(n - 1) + depth(n - 2)",
    "halve": "def halve(value, n):\n if n == 0:\n  return value\n return halve(value / 2, n - 1) + 1",
    "find": "def find(level):\n for n in range(6):\n  if a[n] > level:\n   return n\n return -1",
    "field": "def field(time, at):\n one, two, three = at\n return np.array([two, time - one, -0.5 * three])",
    "counter": "def counter(n):\n def count():\n  nonlocal n\n  n += 1\n  return n\n return count",
    "Box": "class Box:\n rate = 0.25\n def __init__(self):\n  self.value, self.count = $float, 0\n"
    "  self.data = np.array($floats)\n def add(self, amount=1.0):\n  self.count += 1\n"
    "  self.value += self.rate * amount\n  return self.value",
}
LAST = {
    r"\brng\b": "last_of_rng = rng.random()",
    r"np\.random\.(rand|normal\()": "last_of_numpy = np.random.randn(), np.random.rand()",
    r"(?<!\.)\brandom\.": "last_of_random = random.gauss(0, 1), random.random()",
    r"\bbox\b": "attributes = vars(box)",
    r"\bnext_id\b": "last_id = next_id()",
}
"""Shows the state that the globals do not."""
TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
UNBOUND = {"index": "(t % 6)", "whole": "j", "item": "x", "letter": "'g'"}
"""Stands in where no loop has a variable of that kind."""

RULES = collections.defaultdict(list)
for _line in GRAMMAR.strip().splitlines():
    _head, _alternatives = _line.split(": ", 1)
    RULES[_head.split()[0]].append((set(_head.split()[1:]), _alternatives.split("; ")))


def suite(head, *lines):
    return head + "\n" + textwrap.indent("\n".join(filter(None, lines)), " ")


def names_in(source, context=ast.expr_context):
    nodes = ast.walk(ast.parse(source))
    used = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
    return [name for name in (*VALUES, *FUNCTIONS, "helper") if name in used]


def declared(word, names):
    return f"{word} {', '.join(names)}" if names else ""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.features = {name for name, share in FEATURES.items() if self.chance(share)}
        if self.features & {"slices", "grids"}:
            self.features.add("arrays")
        self.types = self.random.choices(TYPES, k=2)
        self.is_brief = self.chance(0.7)  # so that an early error hides little, and many can be run
        self.length = self.random.randint(6, 12)
        self.bound = []  # the kind and name of each loop variable in reach
        self.serial, self.wildness = 0, 0.35
        self.functions, self.defined = dict(FUNCTIONS), set()

    def chance(self, share):
        return self.random.random() < share

    def fill(self, template, depth=2):
        return re.sub(r"\$(\w+)", lambda found: self.expand(found[1], depth), template)

    def expand(self, kind, depth):
        if kind in UNBOUND:
            return self.pick([name for its, name in self.bound if its == kind] or [UNBOUND[kind]])
        if kind == "type":
            return self.pick(self.types)
        if kind == "noise":
            return f"({self.random.uniform(-3, 3):.6})"
        if kind == "limit":
            return "np.{0}(np.iinfo(np.{0}).{1})".format(self.pick(self.types), self.pick(["min", "max"]))
        if kind in ("floats", "ints"):
            return "[" + ", ".join(self.expand(kind[:-1], 0) for _ in range(self.length)) + "]"
        if kind.startswith("each_"):
            return self.comprehension("$" + kind[-1], min(depth, 1))
        if kind in "inrfzcv":
            if depth <= 0 or self.chance(0.2):
                return self.expand(kind.upper(), 0)
            depth -= kind != "r"
        features = self.features if self.chance(self.wildness) else self.features - {"wild"}
        lines = [alternatives for needs, alternatives in RULES[kind] if needs <= features]
        return self.fill(self.pick(self.pick(lines)), depth)

    def header(self):
        """What follows `for`. Its variables stay in reach until `bound` is cut back."""

        def bind(found):
            self.serial += 1
            self.bound.append((found[1], f"{found[1]}{self.serial}"))
            return self.bound[-1][1]

        return re.sub(r"@(\w+)", bind, self.fill("$over"))

    def comprehension(self, element, depth, may_filter=False):
        outer = len(self.bound)
        clauses = f"for {self.header()}"
        if may_filter:
            clauses += f" for {self.header()}" if self.chance(0.2) else ""
            clauses += self.fill(" if $c", 1) if self.chance(0.3) else ""
        text = f"{self.fill(element, depth)} {clauses}"
        del self.bound[outer:]
        return text

    def block(self, least, most, levels, exits):
        return [self.statement(levels, exits) for _ in range(self.random.randint(least, most))]

    def statement(self, levels, exits):
        """`levels` bounds the nesting, and `exits` are the jumps allowed here."""
        if levels and self.chance(0.12):
            heads = self.pick([["if $c:"], ["if $c:", "else:"], ["if $c:", "elif $c:", "else:"]])
            return "\n".join(suite(self.fill(head), *self.block(1, 2, levels - 1, exits)) for head in heads)
        if levels > 1 and "nests" in self.features and self.chance(0.2):
            return self.loop(3, 4, 1, [jump for jump in exits if jump.startswith("return")])
        if levels and "try" in self.features and self.chance(0.25):
            before = self.features, self.wildness
            self.features, self.wildness = self.features | {"wild"}, 1
            tried = suite("try:", *self.block(1, 2, 0, exits), self.fill("$fault", 1) * self.chance(0.4))
            self.features, self.wildness = before
            caught = self.pick(["Exception", "Exception", "(ArithmeticError, LookupError, ValueError)"])
            heads = [f"except {caught}:", *self.pick([[], [], ["else:"], ["finally:"]])]
            return "\n".join([tried, *(suite(head, self.fill("$do", 1)) for head in heads)])
        if exits and self.chance(0.07):
            jump = self.pick(exits)
            return self.fill(f"if {'$c' if jump == 'continue' else 't > $few and $c'}: {jump}", 1)
        return self.fill("$do", self.pick([1, 1, 2, 2, 3]))

    def loop(self, least, most, levels, returns, is_root=False):
        outer, start, first = len(self.bound), "", ["t += 1"] * is_root
        if self.chance(0.2):
            self.serial += 1
            count = f"count{self.serial}"
            start, first = f"{count} = 0\n", [*first, f"{count} += 1"]
            going = self.fill(f"{count} < $turns" if is_root else f"{count} < $few")
            head = self.pick([going, going, self.fill(f"{going} and ({count} < 3 or $c)", 1), "True"])
            first = [f"if not {going}: break"] * (head == "True") + first
            head = f"while {head}:"
            self.bound.append(("whole", count))
        else:
            head = f"for {self.header()}:"
        body = self.block(least, max(least, most - len(first)), levels, ["break", "continue", *returns])
        if is_root and len(body) > 1 and self.chance(0.26):
            body[self.random.randrange(len(body))] = self.fill("$fault", 1)
        del self.bound[outer:]
        otherwise = "\n" + suite("else:", self.fill("$do", 1)) if self.chance(0.15) else ""
        return start + suite(head, *first, *body) + otherwise

    def function(self, head, outer=()):
        """It takes `x`, `i` and `y`. It stores to `outer` as nonlocals, and to other names as globals."""
        before, self.features = self.features, self.features - {"calls", "nests", "comprehensions"}
        body = self.block(1, 2, 1, ["return $f"])
        if self.chance(0.3):
            body.append(self.loop(3, 3, 0, ["return $f"]))
        body = "\n".join([*body, self.fill("return $f")])
        self.features = before
        stored = [name for name in names_in(body, ast.Store) if name not in ("x", "i", "y")]
        shared = declared("nonlocal", [name for name in stored if name in outer])
        return suite(head, shared, declared("global", [name for name in stored if name not in outer]), body)

    def root(self, is_in_function):
        if self.chance(0.1):
            element = self.pick(["$r", "$f", "$i", "($f, $c)"])
            forms = ["[{}]", "[{}]", "list({})", "np.array([{}])"] + ["sum({})", "max(({}), default=0)"] * 2
            form = self.pick(forms[:4] if "," in element else forms)
            text = "w = " + form.format(self.comprehension(element, 3, may_filter=True))
        else:
            least, most, levels = (1, 3, 1) if self.is_brief else (3, self.pick([6, 6, 10]), 2)
            text = self.loop(least, most, levels, ["return $r, t"] * is_in_function, is_root=True)
        if self.chance(0.1):
            state = self.pick(["all='ignore'", "all='raise'", "all='warn'", "over='raise', divide='ignore'"])
            text = suite(f"with np.errstate({state}):", text)
        return text

    def set_up(self, source):
        """Defines what `source` uses, each name after those that it needs."""
        for name in names_in(source):
            if name not in self.defined:
                self.defined.add(name)
                text = self.functions.get(name) or f"{name} = {self.pick(VALUES[name].split('; '))}"
                text = self.fill(text, 0)
                yield from self.set_up(text)
                yield text

    def program(self):
        is_in_function = self.chance(0.5)
        text, main = self.root(is_in_function), ""
        local = [name for name in names_in(text) if is_in_function and name in VALUES and self.chance(0.8)]
        is_nested = is_in_function and "helper(" in text and self.chance(0.5)
        self.functions["helper"] = self.function("def helper(x, i, y=0.5):", local * is_nested)
        if "box.step(" in text:
            method = self.function("def step(self, x, i, y=-1.5):")
            self.functions["Box"] += "\n" + textwrap.indent(method, " ")
        if is_in_function:
            listed = "".join(f"{name}, " for name in local)
            stored = declared("global", [name for name in names_in(text, ast.Store) if name not in local])
            if self.chance(0.4):  # shows the locals after an error too
                text = suite("try:", text) + "\n" + suite("finally:", f"seen.append(({listed}))")
            if is_nested:
                self.defined.add("helper")
                text = self.functions["helper"] + "\n" + text
            main = suite(f"def main({listed}):", stored, text, f"return ({listed})")
            text = f"result = main({listed})"
        before = "\n".join([*self.set_up(f"{main}\n{text}"), main])
        if last := [line for pattern, line in LAST.items() if re.search(pattern, f"{before}\n{text}")]:
            text = suite("try:", text) + "\n" + suite("finally:", *last)
        seeds = self.fill("import random\nrandom.seed($turns)\nnp.random.seed($turns)")
        lines = ["import math", seeds * ("draws" in self.features), before, text]
        source = ast.unparse(ast.parse("\n".join(lines))) + "\n"
        # Some programs spread their expressions over lines, which warnings and tracebacks tell apart.
        return re.sub(r" ([-+*/]) ", r" \\\n            \1 ", source) if self.chance(0.08) else source


def program(seed: int) -> str:
    return Writer(seed).program()
