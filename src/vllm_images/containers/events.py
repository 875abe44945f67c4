"""Read the stream of events in which an engine reports a pull, a push, a load or a build."""

from collections.abc import Iterable
from typing import Any

from vllm_images.errors import Unreachable
from vllm_images.progress import Reporter

Event = dict[str, Any]  # JSON, from which an engine leaves out any field that is zero or empty


def follow(events: Iterable[Event], doing: str, reporter: Reporter) -> list[Event]:
    """Report the progress, raise a failure, and return the other events."""
    kept = []
    for event in events:
        if message := failure_in(event):
            raise Unreachable(f"the engine could not {doing}: {message}")
        detail = event.get("progressDetail") or {}
        if detail.get("total"):
            label = f"{event.get('status', '').lower()} {event.get('id', '')}"
            reporter.transfer(label, detail.get("current", 0), detail["total"])
        else:
            kept.append(event)
    return kept


def failure_in(event: Event) -> str:
    return str((event.get("errorDetail") or {}).get("message") or event.get("error") or "").strip()
