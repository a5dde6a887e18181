"""Resolve Java libraries with jgo, and cache them per user."""

import shutil
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress

from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from jgo.maven import MavenContext


def resolve_jars(*coordinates: str, transitive: bool = True) -> list[Path]:
    """Return the jars for each `group:artifact:version`, downloading them on first use."""
    digest = sha256(repr((coordinates, transitive)).encode()).hexdigest()[:12]
    artifact_id = coordinates[0].split(":")[1]
    cache_directory = user_cache_path("farpoint") / "jars" / f"{artifact_id}-{digest}"
    if not cache_directory.exists():
        cache_directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{cache_directory}.lock"):
            if not cache_directory.exists():
                _populate_cache(cache_directory, coordinates, transitive)
    return sorted(cache_directory.glob("*.jar"))


def _populate_cache(cache_directory: Path, coordinates: Sequence[str], transitive: bool) -> None:
    # jgo writes downloads in place and trusts any existing file. It therefore works in a staging
    # directory, so that an interrupted download never reaches the cache.
    staging_directory = Path(f"{cache_directory}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    (staging_directory / "jars").mkdir(parents=True)
    try:
        _download_jars(staging_directory, coordinates, transitive)
        (staging_directory / "jars").rename(cache_directory)
    except (OSError, RuntimeError) as error:
        raise FarpointError(
            f"Cannot download {coordinates[0]} ({' '.join(str(error).split())[:300]}). "
            "Check the network, or configure a repository in jgo.conf or Maven's settings.xml."
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _download_jars(staging_directory: Path, coordinates: Sequence[str], transitive: bool) -> None:
    maven = _create_maven_context(staging_directory / "repository")
    with Progress(console=Console(stderr=True)) as progress:
        task_id = progress.add_task(f"Downloading {coordinates[0]}", total=None)
        dependencies = [maven.create_dependency(coordinate) for coordinate in coordinates]
        if transitive:
            _, transitive_dependencies = maven.resolver.resolve(dependencies)
            dependencies += [
                dependency
                for dependency in transitive_dependencies
                if dependency.scope in ("compile", "runtime")
            ]
        for dependency in progress.track(dependencies, task_id=task_id):
            jar = dependency.artifact.resolve()
            shutil.copyfile(jar, staging_directory / "jars" / f"{dependency.groupId}.{jar.name}")


def _create_maven_context(download_directory: Path) -> "MavenContext":
    # jgo is slow to import, and only the first run needs it.
    from jgo.config import GlobalSettings
    from jgo.constants import MAVEN_CENTRAL_URL
    from jgo.maven import MavenContext, MvnResolver

    settings = GlobalSettings.load()
    # Only Maven itself reads the mirrors, proxies and credentials in settings.xml.
    mvn_path = shutil.which("mvn") if (Path.home() / ".m2" / "settings.xml").exists() else None
    return MavenContext(
        resolver=MvnResolver(Path(mvn_path)) if mvn_path else None,
        repo_cache=download_directory,
        local_repos=[settings.repo_cache],
        remote_repos=settings.repositories
        | {"central": settings.repositories.get("central", MAVEN_CENTRAL_URL)},
        timeout=60,
    )
