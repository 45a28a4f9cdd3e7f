"""wrongpath simpoint"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from wrongpath.cli import options
from wrongpath.folder import replacing
from wrongpath.sampling.options import MAX_K

Vectors = Annotated[Path, Argument(metavar="FILE.bb", help="Basic-block vectors, or their .gz.")]


def simpoint(
    vectors: Vectors, max_k: options.MaxK = str(MAX_K), folder: options.Folder = options.OUTPUT
) -> None:
    """Cluster basic-block vectors into .simpts and .weights."""
    from wrongpath.sampling.clustering import find_simpoints
    from wrongpath.sampling.simpoint_files import write_points

    found = find_simpoints(vectors, options.parse_count("--max-k", max_k))
    intervals, points = len(found.labels), found.points
    stem = folder / vectors.name.removesuffix(".gz").removesuffix(".bb")
    with replacing(folder, f"{stem.name}.simpts", f"{stem.name}.weights"):
        write_points(points, stem)
    options.say(f"{intervals} intervals in {len(points)} clusters: {stem}.simpts and .weights")
