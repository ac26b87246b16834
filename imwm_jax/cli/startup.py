"""Process-wide settings, which the command line makes and the library never does."""

import os
import warnings
from pathlib import Path

import platformdirs

from imwm_jax.cli.commands import Hosts
from imwm_jax.core.errors import InputError, check_count

CACHE_BYTES = 2**30


def cache_compilations() -> None:
    """Keeps compiled programs between commands. JAX reads these when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # A cache of the user's own is never trimmed.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = platformdirs.user_cache_dir("imwm_jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        _remove_partial_entries(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # A full disk would give a warning for each program, which JAX then compiles without the cache.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache entry")


def _remove_partial_entries(directory: Path) -> None:
    """A full disk leaves an entry without its timestamp, after which JAX can add no other."""
    for entry in directory.glob("*-cache"):
        if not entry.with_name(entry.name.removesuffix("-cache") + "-atime").exists():
            entry.unlink(missing_ok=True)


def join(hosts: Hosts) -> None:
    """Connects to the other hosts, if there are any."""
    numbers = hosts.processes, hosts.process
    if hosts.coordinator is None and numbers == (None, None):
        return
    import jax

    if hosts.coordinator is None or (hosts.coordinator != "auto" and None in numbers):
        raise InputError("Give --coordinator, --processes and --process, or --coordinator=auto.")
    if hosts.processes is not None and hosts.process is not None:
        check_count("process", hosts.process, 0, check_count("processes", hosts.processes) - 1)
    try:
        address = None if hosts.coordinator == "auto" else hosts.coordinator
        # JAX would listen on every interface, even where all processes are on this machine.
        bind_address = address if address and _is_loopback(address) else None
        jax.distributed.initialize(address, *numbers, coordinator_bind_address=bind_address)
    except ValueError as error:
        raise InputError(f"No cluster found ({error}) Give --coordinator=host:port.") from error


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].lower()
    return host in ("localhost", "[::1]") or host.startswith("127.")
