"""The stages that a model may have. A file gives the version of each, so a new one needs no new format."""

SIMILAR_ERRORS, LOCAL_FIT, NETWORK, TRACKING = "similar_errors", "local_fit", "network", "tracking"
CALIBRATION, PLAIN_CKME, ORDERING, RUN_CHECKS = "calibration", "plain_ckme", "ordering", "run_checks"
LATEST_ERROR, COVARIATE_EFFECTS = "latest_error", "covariate_effects"

NEWEST = {
    SIMILAR_ERRORS: 1,
    LOCAL_FIT: 3,
    NETWORK: 1,
    CALIBRATION: 1,
    TRACKING: 1,
    PLAIN_CKME: 1,
    ORDERING: 1,
    RUN_CHECKS: 1,
    LATEST_ERROR: 1,
    COVARIATE_EFFECTS: 1,
}


def newest(*names: str) -> dict[str, int]:
    """The versions that a fit gives these stages."""
    return {name: NEWEST[name] for name in names}
