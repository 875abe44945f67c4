"""Choose among the forms of a patch, each of which is the same fix written for another base."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from . import conditions
from .model import Patch, Verdict
from .tree import Tree

MERGEABLE = ("edits", "diff", "files")
_SHARED = ("name", "description", "upstream", "requires", "fixed_when")


def forms_of(patch: Patch) -> list[Patch]:
    """Return each form as a patch of its own, in the order written."""
    if "forms" not in patch:
        return [patch]
    shared = {key: value for key, value in patch.items() if key in _SHARED}
    first = {key: value for key, value in patch.items() if key != "forms"}
    own = [first] if any(kind in patch for kind in MERGEABLE) else []
    return cast(list[Patch], own + [{**shared, **form} for form in patch["forms"]])


def is_mergeable(patch: Patch) -> bool:
    return "forms" in patch or any(kind in patch for kind in MERGEABLE)


def choose(patch: Patch, tree: Tree, judge: Callable[[Patch], Verdict]) -> Verdict:
    """Return the verdict of the first form that fits, so a new form changes no earlier image."""
    name, forms = patch["name"], forms_of(patch)
    verdicts: list[Verdict] = []
    for number, form in reversed(list(enumerate(forms))):
        applies = conditions.all_hold(form.get("when", []), tree)
        if applies is None:
            return Verdict(name, "unchecked", conditions.cannot_tell(form["when"], tree))
        if applies:
            verdicts.insert(0, replace(judge(form), form=number))
            if "when" in form:
                break
    if not verdicts:
        return Verdict(
            name, "blocked", "no form of the patch is meant for this base, as no `when` matches"
        )
    fitting = [each for each in verdicts if not each.failed]
    if not fitting:
        # The newest form is most like what comes next, unless it is not meant for this base.
        nearest = max(verdicts, key=lambda each: (each.state != "blocked", each.form))
        heading = f"no form of the patch applies; {title(forms, nearest.form)} is {nearest.state}"
        return replace(nearest, detail=f"{heading}\n{nearest.detail}")
    other = next((each for each in fitting if each.state != "present"), None)
    if fitting[0].state != "present" or other is None:
        return fitting[0]
    there, missing = title(forms, fitting[0].form), title(forms, other.form)
    doubt = f"{there} is there, but {missing} is {other.state}"
    state = other.state if other.state == "unchecked" else "drifted"
    return Verdict(name, state, f"{doubt}; give one of them a `when`", form=other.form)


def title(forms: list[Patch], number: int) -> str:
    made_for = forms[number].get("made_for")
    return f"the form for {made_for}" if made_for else f"form {number + 1}"
