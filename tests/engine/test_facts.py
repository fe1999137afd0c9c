"""Fact scopes and lazy facts."""

from dataclasses import dataclass

import pytest

from leakcheck.core.facts import Facts, Lazy, UnavailableError, fact


@dataclass
class Width:
    value: int


@dataclass
class Height:
    value: int


@dataclass
class Area:
    value: int


@dataclass
class Volume:
    value: int


class CallLog(list):
    """The types whose providers have run, in order."""


def compute_area(width: Width, log: CallLog) -> Area:
    log.append(Area)
    if width.value < 0:
        raise UnavailableError("negative width")
    return Area(width.value**2)


def compute_volume(area: Lazy[Area], height: Height, log: CallLog) -> Volume:
    log.append(Volume)
    return Volume(height.value and height.value * area.get().value)


@pytest.fixture
def facts():
    return Facts(Width(2), Height(3), CallLog(), providers=(compute_area, compute_volume))


def test_provider_runs_once(facts):
    assert facts.get(Volume) is facts.get(Volume)
    assert facts.get(CallLog) == [Volume, Area]


def test_derived_scope_shares_independent_facts(facts):
    child = facts.derive(Height(5))
    assert (child.get(Volume), facts.get(Volume)) == (Volume(20), Volume(12))
    assert child.get(Area) is facts.get(Area)
    assert facts.get(CallLog) == [Volume, Area, Volume]


def test_derived_scope_recomputes_through_lazy_dependency(facts):
    assert facts.get(Volume) == Volume(12)
    assert facts.derive(Width(10)).get(Volume) == Volume(300)
    assert facts.get(Area) == Area(4)


def test_nested_scope_keeps_overridden_fact(facts):
    assert facts.derive(Area(7)).derive(Width(10), Height(2)).get(Volume) == Volume(14)


def test_unused_lazy_fact_is_not_computed(facts):
    assert facts.derive(Height(0)).get(Volume) == Volume(0)
    assert facts.get(CallLog) == [Volume]


def test_unavailable_fact_is_cached_in_its_scope_only(facts):
    child = facts.derive(Width(-1))
    assert Lazy(child, Area).get_optional() is None
    with pytest.raises(UnavailableError, match="negative width"):
        child.get(Volume)
    assert facts.get(CallLog) == [Area, Volume]
    assert facts.get(Area) == Area(4)


def test_fact_decorator_rejects_type_from_another_module():
    def get_count() -> int:
        return 0

    with pytest.raises(TypeError, match="must be defined in builtins"):
        fact(get_count)
