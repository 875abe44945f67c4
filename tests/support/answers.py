"""Say whether the result of a rebase is wrong. Nothing here comes from the merge itself."""

import ast
import collections
import functools
import re
import warnings

from vllm_images.runtime.patching.tree import to_text

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@functools.lru_cache(16)
def parsed(text):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except SyntaxError:
        return None


def has_code_change(old, new):
    """Tell whether both texts are Python, and differ in more than layout and comments."""
    return bool(parsed(new) and parsed(old)) and meaning(old) != meaning(new)


def is_one_change(one, other):
    """Tell whether two pairs of texts differ in the same way, in definitions of the same names.

    Half of a change may, without the other half, be the end of the function above it.
    """
    if not all(map(parsed, (*one, *other))):
        return False
    return _difference([one], True) == _difference([other], True) != {}


@functools.lru_cache(16)
def meaning(text):
    return _form(parsed(text))


def _form(node):
    """Return a syntax tree less the order of what has none in Python, or only by convention."""
    if isinstance(node, list):
        forms, run = [], []
        for each in [*node, None]:
            if isinstance(each, ast.Import | ast.ImportFrom):
                run += _imported(each)
            elif isinstance(each, _DEFINITIONS | ast.keyword):
                run.append(_form(each))
            else:
                forms += [*sorted(run), _form(each)]
                run = []
        return str(hash(tuple(forms)))
    if isinstance(node, ast.Dict):
        return _unordered(zip(node.keys, node.values, strict=True))
    if isinstance(node, ast.Set):
        return _unordered(zip(node.elts))
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "__all__":
        return _unordered(zip(getattr(node.value, "elts", [node.value])))
    if isinstance(node, ast.arguments):
        named = _unordered(zip(node.kwonlyargs, node.kw_defaults, strict=True))
        return named + _form([node.posonlyargs, node.args, node.defaults, node.vararg, node.kwarg])
    if isinstance(node, ast.AST):
        return str(hash((type(node), *(_form(getattr(node, each)) for each in node._fields))))
    return repr(node)


def _unordered(rows):
    return str(sorted(_form(list(each)) for each in rows))


def _imported(node):
    source = f"{getattr(node, 'level', '')}{getattr(node, 'module', '')}"
    return [f"{source}: {each.name} as {each.asname}" for each in node.names]


@functools.lru_cache(16)
def _words(text):
    """Count a module's names, constants, operators and kinds of statement in each definition."""
    counts, pending = collections.Counter(), [("", parsed(text))]
    while pending:
        scope, node = pending.pop()
        if isinstance(node, ast.Import | ast.ImportFrom):
            counts.update((scope, each) for each in _imported(node))
            continue
        scope = f"{scope}.{node.name}" if isinstance(node, _DEFINITIONS) else scope
        plain = [x for _, x in ast.iter_fields(node) if not isinstance(x, list | ast.AST)]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            counts.update((scope, each) for each in node.value.split())
        else:
            counts[scope, f"{type(node).__name__}{plain}"] += 1
        pending += [(scope, each) for each in ast.iter_child_nodes(node)]
    return counts


def _difference(pairs, is_scoped):
    total = collections.Counter()
    for old, new in pairs:
        for sign, text in ((-1, old), (1, new)):
            for (scope, word), count in _words(text).items():
                total[scope if is_scoped else "", word] += sign * count
    return {key: count for key, count in total.items() if count}


def _scopes(text):
    return {scope for scope, _ in _words(text)}


def fault(case, changes, elsewhere=()):
    """Return what is wrong with a clean result, or None. No changes at all is `fixed`.

    `elsewhere` has the other files in which the result is said to lie.
    """
    paths = (case.path, *changes, *elsewhere)
    onto = {path: to_text(case.onto.read(path) or b"") for path in paths}
    result = onto | {path: to_text(content or b"") for path, content in changes.items()}
    if not all(map(parsed, result.values())):
        return "it does not parse"
    if not case.answer:
        return _fault_in_words(case, onto, result)
    for path in result.keys() | case.answer.keys():
        upstream = to_text(case.onto.read(path) or b"")
        if meaning(result.get(path, upstream)) != meaning(case.answer.get(path, upstream)):
            return f"{path} is not the known answer"
    return None


def _fault_in_words(case, onto, result):
    old = to_text(case.ancestor.read(case.path))
    meant = {scope for scope, _ in _difference([(old, case.patched)], True)}
    for path in result:
        others = _scopes(to_text(case.ancestor.read(path) or b"")) - {""}
        others -= meant if path == case.path else set()
        if others & {scope for scope, _ in _difference([(onto[path], result[path])], True)}:
            return "it changes a definition that the patch does not"
    is_scoped = meant & _scopes(old) <= _scopes(onto[case.path])
    wanted = _difference([(old, case.patched)], is_scoped)
    made = _difference([(onto[path], result[path]) for path in result], is_scoped)
    if any(not 0 < count / wanted.get(key, -count) <= 1 for key, count in made.items()):
        return "it adds or removes what the patch does not"
    before, after = (collections.Counter(_lines(each)) for each in (old, case.patched))
    had = collections.Counter(line for each in onto.values() for line in _lines(each))
    if made == wanted:
        is_taken = after - before and all(had[each] >= after[each] for each in after - before)
        is_doubled = is_taken and not before - after and min(map(len, after - before)) > 20
        return "it adds what upstream has" if made and is_doubled else None
    # The rest of the patch was left out, so upstream must have it.
    lines = [line for each in result.values() for line in _lines(each)]
    squeezed, kept = "".join(lines), collections.Counter(lines)
    if any(each not in squeezed for each in after - before):
        return "it lacks a line that the patch adds"
    if any(kept[each] >= max(before[each], had[each]) for each in before - after if len(each) > 20):
        return "it has a line that the patch removes"
    return None


def _lines(text):
    """Return the lines of code less all that a formatter may change, and each imported name."""
    lines = text.split("\n")
    for node in ast.walk(parsed(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
            lines += _imported(node)
    return [line for each in lines if (line := re.sub(r"#.*|[\s,()]", "", each))]
