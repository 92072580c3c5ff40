import numpy as np
from helpers import run_python

METAIMAGE_HEADER = "ObjectType = Image\nNDims = 3\nDimSize = 4 5 6\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
READ_IN_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from shared_networks.images.reader import read_scan

assert "itk" not in sys.modules
with ThreadPoolExecutor(8) as pool:
    print([int(scan.voxels.sum()) for scan in pool.map(read_scan, sys.argv[1:])])
"""


def test_concurrent_first_reads_do_not_race_on_the_itk_import(tmp_path):
    paths = [tmp_path / f"{value}.mha" for value in range(8)]
    for value, path in enumerate(paths):
        path.write_bytes(METAIMAGE_HEADER.encode() + np.full(120, value, "<i2").tobytes())

    result = run_python("-c", READ_IN_THREADS, *paths)

    assert result.stdout.strip() == str([120 * value for value in range(8)]), result.stderr
