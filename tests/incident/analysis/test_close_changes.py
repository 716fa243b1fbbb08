from langgraph_ctx.incident.analysis import first_pass
from langgraph_ctx.incident.evidence import Change, Series
from langgraph_ctx.incident.sources import Recorded, Sources


def test_a_deployment_within_a_sample_of_the_onset_beats_one_shortly_before():
    times = [1_800_000_000.0 + second for second in range(120)]
    errors = Series("payments", "error_rate", times, [0.0] * 90 + [0.9] * 30)
    changes = [
        Change(time=times[at] + 0.5, service="payments", kind="deploy", summary="", version=version)
        for at, version in ((60, "v1"), (90, "v2"))
    ]
    recorded = Recorded(series=[errors], changes=changes)
    brief = first_pass(Sources(metrics=recorded, changes=recorded), "payments fails", now=times[-1], lookback=120)
    assert brief.suspects[0].change.version == "v2"
