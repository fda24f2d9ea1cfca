import os
import subprocess

from tests.support.processes import missing, program


def in_mount_namespace(script):
    """A command prefix. The script runs first, and its mounts are seen by nobody else."""
    prefix = (program("unshare"), "--mount", "sh", "-c")
    if os.geteuid() or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        missing("a mount namespace needs root")
    return (*prefix, f'{script} && exec "$@"', "sh")
