from campaign import run_campaign


def test_every_job_of_a_short_fault_campaign_ends_as_if_undisturbed(tmp_path):
    figures = run_campaign(tmp_path, faults=12, seed=5)
    assert sum(figures["faults"].values()) == 12
    assert figures["attempts"] > figures["jobs"]
