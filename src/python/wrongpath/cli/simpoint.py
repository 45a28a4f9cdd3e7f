"""wrongpath simpoint"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from wrongpath.cli import options
from wrongpath.files import make_folder
from wrongpath.sampling.options import MAX_K

Vectors = Annotated[Path, Argument(metavar="FILE.bb", help="Basic-block vectors, or their .gz.")]


def simpoint(
    vectors: Vectors, max_k: options.MaxK = str(MAX_K), folder: options.Folder = options.OUTPUT
) -> None:
    """Cluster basic-block vectors, and write FILE.simpts and FILE.weights."""
    import numpy as np

    from wrongpath.sampling.clustering import Projector, cluster
    from wrongpath.sampling.simpoint_files import read_vectors, write_points

    most = options.parse_count("--max-k", max_k)
    projected = np.array(list(map(Projector(), read_vectors(vectors))))
    points = cluster(projected, most).points
    stem = folder / vectors.name.removesuffix(".gz").removesuffix(".bb")
    make_folder(folder)
    write_points(points, stem)
    options.say(f"{len(projected)} intervals in {len(points)} clusters: {stem}.simpts and .weights")
