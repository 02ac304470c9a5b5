"""The GPU that the tests run on, simulated or real, keeps the rules of CUDA that they depend on."""

import pytest
import torch


def autocast_dtypes():
    values = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.float16):
        product = values @ values
        return product.dtype, product.softmax(0).dtype


def add_across_devices():
    return torch.ones(2, device="cuda") + torch.ones(2)


def read_as_an_array():
    return torch.ones(2, device="cuda").numpy()


def wait_during_a_capture():
    values = torch.ones(2, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        values.sum().item()


def replay_twice():
    step, total = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += 2 * step
    totals = [total.item()]
    for size in (3, 4):
        step.fill_(size)
        graph.replay()
        totals.append(total.item())
    return totals


def has_bf16():
    return torch.cuda.is_bf16_supported(including_emulation=False)


def test_autocast_follows_cudas_rules(gpu):
    assert gpu.call(autocast_dtypes) == (torch.float16, torch.float32)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(add_across_devices, "same device"), (read_as_an_array, "to numpy"), (wait_during_a_capture, "captur")],
)
def test_what_cuda_forbids_raises(gpu, mistake, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        gpu.call(mistake)


def test_a_capture_computes_nothing_and_a_replay_reads_the_same_buffers(gpu):
    assert gpu.call(replay_twice) == [0, 6, 14]


def test_an_old_card_has_no_bf16(gpu, old_gpu):
    assert gpu.call(has_bf16) == gpu.bf16
    assert not old_gpu.call(has_bf16)


def test_a_command_runs(gpu_cli, encoder_folder, files):
    assert gpu_cli("duplicates", "--model", encoder_folder, "--input", files / "texts.txt", "--to_label", 5).rows
