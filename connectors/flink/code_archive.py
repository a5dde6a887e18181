"""Build the zip archives of code and libraries that Flink ships to a cluster's workers."""

from collections.abc import Callable
from hashlib import sha256
from importlib import import_module
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from filelock import FileLock
from platformdirs import user_cache_path

from farpoint.engine.jit.cache_files import BUNDLED_DIRECTORY, get_cache_directory, get_file_prefix

# The libraries that a worker imports, except Arrow: PyFlink installs the version that it needs.
WORKER_LIBRARIES = (
    "crc32c",
    "cramjam",
    "fastavro",
    "filelock",
    "googleapis-common-protos",
    "javaproperties",
    "kafka-python",
    "llvmlite",
    "lz4",
    "msgspec",
    "numba",
    "numpy",
    "opentelemetry-proto",
    "platformdirs",
    "protobuf",  # googleapis-common-protos may need a later version than PyFlink does
    "psutil",
    "python-snappy",
    "rapidfuzz",
    "tzdata",
    "zstandard",
)
_BUNDLED_PATH = f"farpoint/engine/jit/{BUNDLED_DIRECTORY.name}"
_WORKER_PACKAGES = ("connectors", "engine", "operators")


def build_code_archive() -> Path:
    """Zip the workers' source, with the machine code that this host has compiled for it."""
    contents = {"farpoint/__init__.py": files("farpoint").joinpath("__init__.py").read_bytes()}
    for package in _WORKER_PACKAGES:
        directory = Path(import_module(f"farpoint.{package}").__path__[0])
        for path in sorted(directory.rglob("*.py")):
            name = Path("farpoint", package, path.relative_to(directory))
            contents[name.as_posix()] = source = path.read_bytes()
            if b"\n@entry" in source:
                prefix = get_file_prefix(".".join(name.with_suffix("").parts))
                for cache_file in sorted(get_cache_directory().glob(f"{prefix}-*.nbc")):
                    contents[f"{_BUNDLED_PATH}/{cache_file.name}"] = cache_file.read_bytes()

    def write_members(archive: ZipFile) -> None:
        for name, data in contents.items():
            archive.writestr(name, data)

    return _get_or_build_archive(f"farpoint-{_compute_digest(*contents.values())}", write_members)


def build_library_archive() -> Path:
    """Zip the installed libraries. The workers must have this platform and Python version."""
    libraries = list(map(distribution, WORKER_LIBRARIES))

    def write_members(archive: ZipFile) -> None:
        for library in libraries:
            for file in library.files or ():
                if not {"..", "__pycache__", "tests"} & set(file.parts):
                    archive.write(file.locate(), file.as_posix())

    manifests = ((library.read_text("RECORD") or "").encode() for library in libraries)
    return _get_or_build_archive(f"libraries-{_compute_digest(*manifests)}", write_members)


def _compute_digest(*parts: bytes) -> str:
    return sha256(b"".join(parts)).hexdigest()[:16]


def _get_or_build_archive(name: str, write_members: Callable[[ZipFile], None]) -> Path:
    path = user_cache_path("farpoint") / "shipped" / f"{name}.zip"
    with FileLock(path.with_name("lock")):
        if not path.exists():
            temporary_path = path.with_suffix(".tmp")
            with ZipFile(
                temporary_path, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive:
                write_members(archive)
            temporary_path.replace(path)
    return path
