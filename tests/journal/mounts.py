import errno
import os
import subprocess
from pathlib import Path

from tests.support.processes import ROOT, missing, program


def in_mount_namespace(script):
    """A command prefix. The script runs first, and its mounts are seen by nobody else."""
    prefix = (program("unshare"), "--mount", "sh", "-c")
    if os.geteuid() or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        missing("a mount namespace needs root")
    return (*prefix, f'{script} && exec "$@"', "sh")


class SmallDisk:
    """A tmpfs, which goes with the process that holds it."""

    def __init__(self, processes, size):
        self.inside = processes.folder / "disk"  # As a command behind `prefix` sees it.
        self.inside.mkdir()
        mount = in_mount_namespace(f"mount -t tmpfs -o size={size} tmpfs disk && echo mounted")
        holder = processes.start(*mount, "cat")
        holder.expect("mounted")
        self.prefix = [program("nsenter"), "--mount", f"--wdns={ROOT}", "--target", holder.pid]
        self.outside = Path(f"/proc/{holder.pid}/root{self.inside}")

    def resize(self, size):
        command = [*self.prefix, "mount", "-o", f"remount,size={size}", "tmpfs", self.inside]
        subprocess.run([str(word) for word in command], check=True)

    def fill(self):
        """As another program would. Each call takes what has become free."""
        with open(self.outside / "ballast", "ab", 0) as file:
            try:
                while True:
                    file.write(bytes(2**16))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self):
        (self.outside / "ballast").unlink(missing_ok=True)
