"""One kind among a run's findings."""


def findings_of(run, kind):
    return [finding for finding in run.findings().to_dict("records") if finding["kind"] == kind]


def finding_of(run, kind):
    (finding,) = findings_of(run, kind)
    return finding
