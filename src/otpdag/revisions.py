"""Revisions of the methods and metrics whose results have changed. Any other is at revision 1.

Raise one whenever a change to the code changes its results: older records are then marked, and run again.
"""

METHOD_REVISIONS = {"otp_paper": 2}
METRIC_REVISIONS = {"images": {"ssim": 2, "ssim_256": 2, "psnr_256": 2, "lpips_256": 2, "fd_dinov2": 2}}  # by task
