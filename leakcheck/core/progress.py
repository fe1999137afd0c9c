"""The current activity of a run, which the CLI's progress bar displays."""

from collections.abc import Collection, Iterator

from leakcheck.core.facts import fact


class Progress:
    """A status text and a position, which one thread sets and another reads."""

    status = "starting"
    # The finished and total item counts of the innermost tracked loop, and their unit. The total is 0 outside one.
    position = (0, 0, "")

    def set_status(self, status: str) -> None:
        """Set the status to a phrase such as "checking duplicate-rows"."""
        self.status = status

    def track_items[T](self, items: Collection[T], unit: str) -> Iterator[T]:
        """Yield `items` and count them in `position`. `unit` is a plural noun."""
        outer_position = self.position
        for index, item in enumerate(items):
            self.position = (index, len(items), unit)
            yield item
        self.position = outer_position


@fact
def create_progress() -> Progress:
    """Return the default `Progress`, for a run that displays none."""
    return Progress()
