"""`ballast balance`, held to the published planners' figures on real traces."""

import csv
from collections import Counter
from statistics import mean

import pytest
from harness import ROOT, ballast, json_lines

TRACES = ROOT / "tests/fixtures/traces"
# Ranks, then the imbalance of static, MindSpeed's greedy, the bound, and EPLB with one spare slot.
BASELINES = [
    ("olmoe_domains.csv", 8, 1.493, 1.046, 1.022, 1.009),
    ("olmoe_domains.csv", 16, 1.930, 1.399, 1.380, 1.028),
    ("deepseek_v2lite_tasks.csv", 8, 1.481, 1.021, 1.001, 1.008),
    ("deepseek_v2lite_tasks.csv", 16, 1.921, 1.251, 1.230, 1.024),
    ("mixtral_domains.csv", 2, 1.033, 1.018, 1.001, 1.010),
    ("mixtral_domains.csv", 4, 1.075, 1.044, 1.018, 1.032),
]
each_baseline = pytest.mark.parametrize(
    ("name", "ranks", "static", "greedy", "bound", "replicated"), BASELINES
)


def read_steps(name):
    steps = {}
    for step, _, *loads in list(csv.reader((TRACES / name).read_text().splitlines()))[1:]:
        steps.setdefault(step, []).append([int(load) for load in loads])
    return list(steps.values())


def as_csv(steps):
    rows = [["step", "layer", *(f"e{expert}" for expert in range(len(steps[0][0])))]]
    rows += [[s, at, *loads] for s, step in enumerate(steps) for at, loads in enumerate(step)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def imbalance(loads, placement):
    replicas = Counter(expert for held in placement for expert in held)
    peak = max(sum(loads[expert] / replicas[expert] for expert in held) for held in placement)
    return peak * len(placement) / sum(loads)


def balance(steps, ranks, *words, spare=0):
    """The lines of JSON, once each has been checked against its own placement."""
    command = ("balance", "-", "--ranks", ranks, "--spare-slots", spare, "--json", *words)
    lines = json_lines(ballast(*command, input=as_csv(steps)).stdout)
    experts = len(steps[0][0])
    share = experts // ranks
    before = [[range(r * share, (r + 1) * share) for r in range(ranks)]] * len(steps[0])
    for step, line in zip(steps, lines, strict=True):
        moved = 0
        for old, new in zip(before, line["placement"], strict=True):
            assert {expert for held in new for expert in held} == set(range(experts))
            assert all(len(held) == len(set(held)) == share + spare for held in new)
            moved += sum(len(set(b) - set(a)) for a, b in zip(old, new, strict=True))
        assert line["experts_moved"] == moved
        assert line["imbalance"] == pytest.approx(mean(map(imbalance, step, line["placement"])))
        assert 1 <= line["lower_bound"] <= line["imbalance"]
        before = line["placement"]
    return lines


@pytest.mark.parametrize("from_static", [False, True])
@each_baseline
def test_it_nears_the_bound_with_few_moves(
    from_static, name, ranks, static, greedy, bound, replicated
):
    steps = read_steps(name)
    rows = [loads for step in steps for loads in step]
    lines = balance([rows] if from_static else steps, ranks)
    planned = mean(line["imbalance"] for line in lines)
    assert mean(line["lower_bound"] for line in lines) == pytest.approx(bound, abs=5e-4)
    assert planned <= bound * (1.03 if "mixtral" in name else 1.01)
    assert round(planned, 3) <= greedy
    assert sum(line["experts_moved"] for line in lines) <= 0.4 * len(rows) * len(rows[0])


@each_baseline
def test_a_spare_slot_matches_replicate_and_pack(name, ranks, static, greedy, bound, replicated):
    lines = balance(read_steps(name), ranks, spare=1)
    assert mean(line["imbalance"] for line in lines) <= 1.01 * replicated


@each_baseline
def test_the_table_ends_with_the_means(name, ranks, static, greedy, bound, replicated):
    output = ballast("balance", TRACES / name, "--ranks", ranks).stdout
    means = next(line.split() for line in output.splitlines() if line.startswith("mean"))
    assert (float(means[1]), float(means[3])) == (static, bound)
    assert bound <= float(means[2]) <= greedy
    assert ("--spare-slots 1" in output) == (ranks == 16)


@pytest.mark.parametrize("spare", [0, 1, 3])
def test_a_steady_load_moves_nothing_after_the_first_step(spare):
    lines = balance(read_steps("deepseek_v2lite_tasks.csv")[:1] * 3, 16, spare=spare)
    assert [line["experts_moved"] > 0 for line in lines] == [True, False, False]


def test_a_line_has_the_files_step_number_and_plain_numbers():
    text = "step,layer,e0,e1,e2,e3,note\n700,4,8,7,2,1,x\n"
    result = ballast("balance", "--ranks=2", "--json", "-", input=text)
    (line,) = json_lines(result.stdout)
    assert sorted(map(sorted, line.pop("placement")[0])) == [[0, 3], [1, 2]]
    assert line.pop("seconds") >= 0
    assert line == {"step": 700, "imbalance": 1, "lower_bound": 1, "experts_moved": 2}
    assert "'note'" in result.stderr


def test_the_options_reach_the_planner():
    def moved(steps, *words):
        return [line["experts_moved"] for line in balance(steps, 2, *words)]

    assert moved([[[26, 26, 24, 24]]]) == [2]
    assert moved([[[26, 26, 24, 24]]], "--move-price", 0.03) == [0]
    assert moved([[[26, 26, 24, 24]]], "--min-variation-drop", 0.08) == [0]
    noisy = [[[100, 100, 100, 100]], [[110, 108, 92, 90]]]
    assert moved(noisy) == [0, 0]
    assert moved(noisy, "--exact-loads") == [0, 2]
    (line,) = balance([[[1, 1, 1, 1, 9, 9, 1, 1]]], 4, "--ranks-per-host", 2)
    assert line["placement"][0][:2] == [[0, 1], [2, 3]]
    assert line["experts_moved"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--ranks 2", "needs LOADS.csv"),
        ("mixtral_domains.csv", "Add --ranks N"),
        ("absent.csv --ranks 2", "Cannot read 'absent.csv'"),
        (". --ranks 2", "Is a directory"),
        ("mixtral_domains.csv --ranks 0", "ranks"),
        ("mixtral_domains.csv --ranks 3", "Make it one of 1, 2, 4, 8."),
        ("mixtral_domains.csv --ranks 2 --spare-slots 5", "twice. Make it 4 or less."),
        ("mixtral_domains.csv --ranks 2 --spare-slot 1", "Did you mean --spare-slots?"),
    ],
)
def test_bad_input_is_refused_with_its_fix(words, message):
    result = ballast("balance", *words.split(), status=2, cwd=TRACES)
    assert message in result.stderr
    assert result.stdout == ""
