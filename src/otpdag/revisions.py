"""Revisions of the methods and metrics whose results have changed. Any other is at revision 1.

Raise one whenever a change to the code changes its results: older records are then marked, and run again.
"""

METHOD_REVISIONS = {"otp_paper": 2}
_CHAINS = {"otp": 3, "otp_amortised": 2, "batch_em": 2, "map": 2}
TASK_REVISIONS = {
    "network": {"otp": 4, "otp_amortised": 3, "otp_forward": 3, "batch_em": 4},
    "poisson": _CHAINS,
    "hmm": {"otp": 4, "otp_amortised": 3, "otp_paper": 3, "batch_em": 3, "map": 3},
    "chorales": {"otp": 2},
    "mixture": {"otp_paper": 1},
    "bench": {"otp_paper": 1},
    "bars": {"otp": 3},
    "topics": {"otp": 2},
    "simulator": {"otp": 3},
}  # of a method's recipe for one task
# Where only data unlike the built-in sets are affected.
_OWN_CHAINS = {"otp": 4, "otp_amortised": 3, "batch_em": 3, "map": 3}
_LARGE_CORPORA = {"otp": 4, "otp_amortised": 2, "batch_em_kmeans": 2, "svi_kmeans": 2}
FILE_REVISIONS = {"poisson": _OWN_CHAINS, "chorales": _OWN_CHAINS, "topics": _LARGE_CORPORA}
METRIC_REVISIONS = {"images": {"ssim": 2, "ssim_256": 2, "psnr_256": 2, "lpips_256": 2, "fd_dinov2": 2}}  # by task


def method_revision(method: str, task: str, data: str = "") -> int:
    own = TASK_REVISIONS.get(task, {}) | (FILE_REVISIONS.get(task, {}) if data == "file" else {})
    return own.get(method, METHOD_REVISIONS.get(method, 1))
