import numpy as np
import pytest
import torch
from support.pipelines import arrays, assert_equal

from torchdali import OperatorError, fn, pipeline_def
from torchdali._engine import debugging
from torchdali.auto_aug.rand_augment import rand_augment
from torchdali.pipeline import experimental
from torchdali.plugin.pytorch import DALIGenericIterator
from torchdali.tensors import TensorListCPU

SAMPLES = [np.arange(6, dtype=np.uint8).reshape(1, 2, 3) + offset for offset in (0, 10)]


def test_nodes_hold_data_that_can_be_printed_and_fed_back(device):
    seen = []

    @experimental.pipeline_def(batch_size=2, num_threads=1, debug=True)
    def define():
        flipped = fn.flip(fn.external_source([SAMPLES], cycle=True), device=device)
        seen.append((str(flipped), flipped.shape()))
        changed = [sample + 1 for sample in arrays(flipped.get())]
        return fn.flip(changed), fn.flip(TensorListCPU(changed), horizontal=TensorListCPU(flips))

    flips, pipe = np.array([1, 0]), define()
    for count in (1, 2):
        first, second = map(arrays, pipe.run())
        assert len(seen) == count
    assert_equal(first, [sample + 1 for sample in SAMPLES])
    assert_equal(second, [SAMPLES[0] + 1, SAMPLES[1][:, ::-1] + 1])
    assert "13" in seen[0][0] and seen[0][1] == [(1, 2, 3)] * 2


def test_it_gives_the_graphs_batches_to_an_iterator(photo_folder):
    @pipeline_def(batch_size=5, num_threads=1, seed=3)
    def define():
        files, labels = fn.readers.file(file_root=photo_folder, random_shuffle=True, name="files")
        return fn.random_resized_crop(fn.decoders.image(files), size=8), labels

    def epochs(**settings):
        loader = DALIGenericIterator(define(**settings), "xy", reader_name="files", auto_reset=True)
        return [t.numpy() for _ in range(2) for (step,) in loader for t in step.values()]

    assert_equal(epochs(debug=True), epochs())


def test_sources_end_together_and_may_be_short():
    batches = [[np.array(1), np.array(2)], [np.array(3)]]

    @pipeline_def(batch_size=2, num_threads=1, debug=True)
    def define():
        first, second = (fn.external_source(batches, cycle="raise") for _ in range(2))
        return first + second + fn.random.coin_flip(probability=0)

    pipe = define()
    for _ in range(2):
        assert [pipe.run()[0].as_array().tolist() for _ in range(2)] == [[2, 4], [6]]
        with pytest.raises(StopIteration):
            pipe.run()
        pipe.reset()


def test_shapes_and_eager_calls_work_as_in_a_graph():
    @pipeline_def(batch_size=2, num_threads=1, seed=2)
    def define():
        x = fn.external_source([SAMPLES], cycle=True, layout="HWC")
        x = fn.torch_python_function(x, function=fn.flip, output_layouts="HWC")
        return rand_augment(x, 3, 20, shape=x.shape()), fn.zeros(shape=x.shape())

    for got, want in zip(define(debug=True).run(), define().run(), strict=True):
        assert_equal(arrays(got), arrays(want))


def test_sources_stay_in_step_after_a_failed_first_run(photo_folder):
    failures = [KeyError()]

    @pipeline_def(batch_size=4, num_threads=1, debug=True)
    def define():
        _, first = fn.readers.file(file_root=photo_folder)
        if failures:
            raise failures.pop()
        return first, fn.readers.file(file_root=photo_folder)[1]

    pipe = define()
    with pytest.raises(KeyError):
        pipe.run()
    assert [output.as_array().tolist() for output in pipe.run()] == [[[1]] * 4] * 2


def test_a_node_may_be_made_outside_the_function():
    noise = fn.random.uniform() * 2

    def batches(**settings):
        pipe = pipeline_def(lambda: noise + 1, batch_size=2, seed=1)(**settings)
        return [pipe.run()[0].as_array() for _ in range(2)]

    assert_equal(batches(debug=True), batches())


def test_fed_inputs():
    pipe = pipeline_def(lambda: fn.external_source(name="x") * 2, batch_size=2, debug=True)()
    pipe.feed_input("x", np.array([1, 2]))
    assert pipe.run()[0].as_array().tolist() == [2, 4]
    assert pipe.run(x=np.array([3]))[0].as_array().tolist() == [6]
    with pytest.raises(OperatorError, match="no data was fed to 'x'"):
        pipe.run()


def test_without_debug_mode_a_node_has_no_data():
    with pytest.raises(TypeError, match="debug=True"):
        fn.random.uniform().get()


def test_scratch_memory_moves_to_the_gpu_with_the_first_operator_there(monkeypatch):
    """Kernels that were given host memory would take the whole CUDA context down."""
    elsewhere = torch.device("meta")
    monkeypatch.setattr(debugging, "accelerator", lambda device_id: elsewhere)
    pipe = pipeline_def(lambda: fn.zeros(shape=2, device="gpu"), batch_size=1, debug=True)()
    pipe.run()
    assert pipe._work_source.workspace.memory.arena(8).device == elsewhere
