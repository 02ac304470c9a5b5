import platform
import subprocess
import sys

import pytest

# In a process of its own, since the allocator's state and the kernels' caches are the process's.
SCRIPT = """
import resource, torch
from hf_pairs.training.memory import reusing_freed_memory

def usage():
    return resource.getrusage(resource.RUSAGE_SELF)

weights = torch.ones(256, 256, dtype=torch.bfloat16)
def multiply(sizes):
    for rows in sizes:
        torch.ones(rows, 256, dtype=torch.bfloat16) @ weights
    return usage().ru_maxrss

with reusing_freed_memory(True):
    multiply([1000])
    before = multiply(range(200, 300))
    print((multiply(range(300, 900)) - before) // 1024)

bytearray(20_000_000)
before = usage().ru_minflt
for _ in range(10):
    bytearray(20_000_000)
print(usage().ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_new_shapes_take_no_more_memory_and_the_allocator_is_left_fast():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, check=True).stdout
    grown_megabytes, page_faults = map(int, output.split())
    assert grown_megabytes < 20
    assert page_faults < 1000  # 49,000 if each block goes back to the system
