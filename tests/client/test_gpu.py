"""The tests marked `needs_gpu` are the real check. The others stand in for the GPU and for NVML."""

import math
import sys
import time
from types import SimpleNamespace

import pynvml
import pytest
import torch

from stepwatch.client import cuda, exits, gpu, lane
from tests.support.client import events, points
from tests.support.waiting import wait_for

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@needs_gpu
def test_logging_cuda_tensors_does_not_synchronise(live, init, warnings):
    dtypes = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.bool)
    metrics = {str(dtype): torch.ones((), dtype=dtype, device="cuda") for dtype in dtypes}
    with init() as run:
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(100):
                run.log({**metrics, "host": 1.0})
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert warnings() == []
    for name in [*metrics, "host"]:
        assert points(live, run.id, name) == [(step, 1.0) for step in range(100)]


@needs_gpu
def test_values_are_right_under_graph_replay_and_a_capture_survives_rows_in_flight(live, init, warnings):
    counter = torch.zeros((), device="cuda")
    graph = torch.cuda.CUDAGraph()
    with init() as run:
        run.log({"before": counter})
        with torch.cuda.graph(graph):
            counter += 1
            output = counter * 2
            run.log({"during": output, "host": 1.0})
            run._recorder.flush(timeout=60)
        for step in range(1, 1001):
            graph.replay()
            run.log({"output": output}, step)
    assert points(live, run.id, "output") == [(step, 2 * step) for step in range(1, 1001)]
    assert len(points(live, run.id, "host")) == 1
    assert len(warnings("capture")) == 1


@pytest.fixture
def slow_gpu(monkeypatch):
    """Sends CPU tensors down the CUDA path, with each copy to the host held back until `land()`."""
    queued = []
    copy = torch.Tensor.copy_
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(
        torch.Tensor, "copy_", lambda slot, source, non_blocking: queued.append((slot, source))
    )

    def land():
        while queued:
            copy(*queued.pop(0))

    yield SimpleNamespace(land=land)
    land()


def test_rows_wait_for_their_values_and_keep_their_order(live, init, slow_gpu):
    output, count = torch.zeros((), requires_grad=True), torch.tensor(2**40 + 1)
    with init() as run:
        for step in range(3):
            run.log({"x": output, "count": count, "nan": output / 0 * 0, "host": step}, step)
            output.data += 1  # as a replay would
        run.log({"x": 3.0}, 3)
        run._recorder.flush(timeout=60)
        assert points(live, run.id, "x") == []
        slow_gpu.land()
        wait_for(lambda: len(points(live, run.id, "x")) == 4)
    assert points(live, run.id, "x") == [(step, step) for step in range(4)]
    assert points(live, run.id, "count")[0] == (0, 2**40 + 1)
    assert points(live, run.id, "nan")[0] == (0, "NaN")


def test_a_hung_gpu_costs_only_its_own_values(live, init, slow_gpu, monkeypatch):
    monkeypatch.setattr(lane, "DEVICE_PATIENCE_SECONDS", 0.05)
    with init() as run:
        run.log({"device": torch.ones(()), "host": 1.0}, step=5)
    assert points(live, run.id, "host") == [(5, 1.0)]
    assert "1 points lost from step 5" in events(live, run.id, "annotation")[0]["text"]
    assert live.get(f"/runs/{run.id}")["status"] == "finished"


def test_a_crash_report_overtakes_rows_whose_values_never_land(live, init, slow_gpu, monkeypatch):
    monkeypatch.setattr(lane, "DEVICE_PATIENCE_SECONDS", 600)
    run = init()
    run.log({"loss": torch.ones(())}, step=5)
    run._expect_ending(exits.ending_of(RuntimeError("CUDA error: device-side assert triggered")))
    wait_for(lambda: live.api.get(f"/runs/{run.id}").json().get("status") == "failed", "the crash report")
    assert "device-side assert" in live.get(f"/runs/{run.id}")["status_reason"]
    assert points(live, run.id, "loss") == []
    slow_gpu.land()
    wait_for(lambda: points(live, run.id, "loss") == [(5, 1.0)], "the row that was overtaken")


def test_a_slot_made_in_inference_mode_is_reused_outside_it():
    scalars = {str(index): torch.tensor(math.pi, dtype=torch.float64) for index in range(17)}
    with torch.inference_mode():
        _, (first,) = cuda.snapshot(scalars)
    first.release()
    assert not first.has_landed()
    _, (second,) = cuda.snapshot(scalars)
    assert second is first
    assert memoryview(second.release()).cast("d").tolist() == [math.pi] * 17


def refuse(code):
    raise pynvml.NVMLError(code)


@pytest.fixture
def nvml(monkeypatch):
    """Three GPUs without ECC memory, under the real library's names."""

    calls = []
    functions = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 3,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda index: f"GPU-{index}abc",
        "nvmlDeviceGetUtilizationRates": lambda index: calls.append(index) or SimpleNamespace(gpu=90 + index),
        "nvmlDeviceGetMemoryInfo": lambda index: SimpleNamespace(used=3 << 30),
        "nvmlDeviceGetTemperatureV": lambda index, sensor: 61,
        "nvmlDeviceGetMigMode": lambda index: [pynvml.NVML_DEVICE_MIG_DISABLE] * 2,
        "nvmlDeviceGetPowerUsage": lambda index: 350_000,
        "nvmlDeviceGetTotalEccErrors": lambda *_: refuse(pynvml.NVML_ERROR_NOT_SUPPORTED),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.setattr(gpu, "SAMPLE_SECONDS", 0.01)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def await_sample():
        seen = len(calls)
        wait_for(lambda: len(calls) > seen + 3)

    return await_sample


@pytest.mark.parametrize("visible", ["1", "GPU-1a"])
def test_samples_of_visible_gpus_ride_only_on_newly_logged_steps(live, init, nvml, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with init(gpu_metrics=True) as run:
        for step in (10, 10, 3, 20):
            nvml()
            run.log({"loss": 1.0}, step)
            run._recorder.flush(timeout=60)
        nvml()
    sampled = {"utilization": 91, "memory_used": 3, "temperature": 61, "power": 350}
    names = {metric["name"] for metric in live.get(f"/runs/{run.id}/metrics")["metrics"]}
    assert names == {"loss", *(f"gpu/1/{quantity}" for quantity in sampled)}
    for quantity, value in sampled.items():
        assert points(live, run.id, f"gpu/1/{quantity}") == [(10, value), (20, value)]


def one_sample(live, init, nvml):
    with init(gpu_metrics=True) as run:
        nvml()
        run.log({"loss": 1.0})
    names = [metric["name"] for metric in live.get(f"/runs/{run.id}/metrics")["metrics"]]
    return {name: points(live, run.id, name)[0][1] for name in names}


def test_one_unreachable_gpu_does_not_stop_the_others(live, init, nvml, monkeypatch):
    errors = {0: pynvml.NVML_ERROR_UNKNOWN, 2: pynvml.NVML_ERROR_NO_PERMISSION}
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetHandleByIndex", lambda i: refuse(errors[i]) if i in errors else i
    )
    sample = one_sample(live, init, nvml)
    assert (sample["gpu/0/lost"], sample["gpu/1/utilization"]) == (1, 91)
    assert not any(name.startswith("gpu/2") for name in sample)


@pytest.mark.parametrize("local_rank", [0, 1])
@pytest.mark.parametrize(
    ("reading", "metric", "said"),
    [
        (lambda: 2, "errors", "GPU 1 had 2 uncorrected ECC errors"),
        (lambda: refuse(pynvml.NVML_ERROR_GPU_IS_LOST), "lost", "GPU 1 is lost"),
    ],
    ids=["ECC", "lost"],
)
def test_a_fault_since_the_last_sample_is_reported_with_the_failure(
    live, init, nvml, monkeypatch, reading, metric, said, local_rank
):
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    monkeypatch.setattr(gpu, "SAMPLE_SECONDS", 600)
    read = []
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEccErrors", lambda card, *_: read.append(card) or 0)
    run = init(gpu_metrics=True)
    run.log({"loss": 1.0}, step=7)
    wait_for(lambda: len(read) == 3, "the first sample")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEccErrors", lambda card, *_: reading() if card == 1 else 0)
    with pytest.raises(RuntimeError), run:
        raise RuntimeError("CUDA error")
    assert live.get(f"/runs/{run.id}")["status_reason"].startswith(f"RuntimeError: CUDA error ({said}")
    assert points(live, run.id, f"gpu/1/{metric}")[-1] == (7, 2 if metric == "errors" else 1)


def test_an_older_driver_gives_the_temperature_its_own_way(live, init, nvml, monkeypatch):
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetTemperatureV", lambda *_: refuse(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    )
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTemperature", lambda *_: 55, raising=False)
    assert one_sample(live, init, nvml)["gpu/0/temperature"] == 55


def test_a_mig_slice_is_sampled_and_explained(live, init, nvml, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-abc,MIG-gone")
    functions = {
        "nvmlDeviceGetHandleByUUID": lambda uuid: (
            uuid if uuid == "MIG-abc" else refuse(pynvml.NVML_ERROR_NOT_FOUND)
        ),
        "nvmlDeviceGetDeviceHandleFromMigDeviceHandle": lambda part: 2,
        "nvmlDeviceGetIndex": lambda card: card,
        "nvmlDeviceGetMigMode": lambda card: [pynvml.NVML_DEVICE_MIG_ENABLE] * 2,
        "nvmlDeviceGetMemoryInfo": lambda part: SimpleNamespace(used={"MIG-abc": 1 << 30}[part]),
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    sample = one_sample(live, init, nvml)
    assert (sample["gpu/2/memory_used"], sample["gpu/2/power"]) == (1, 350)
    said = capsys.readouterr().err
    assert "GPU 2 is split with MIG" in said
    assert "MIG-gone cannot be sampled" in said


def test_without_a_driver_there_are_no_samples_and_no_warning(live, init, monkeypatch, warnings):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with init(gpu_metrics=True) as run:
        run.log({"loss": 1.0})
    assert [metric["name"] for metric in live.get(f"/runs/{run.id}/metrics")["metrics"]] == ["loss"]
    assert warnings() == []


@needs_gpu
def test_a_real_gpu_is_sampled(live, init):
    run = init(gpu_metrics=True)

    def sampled():
        run.log({"time": time.time()})
        reply = live.api.get(f"/runs/{run.id}/metrics")
        return reply.is_success and any(m["name"].endswith("/memory_used") for m in reply.json()["metrics"])

    assert wait_for(sampled)
