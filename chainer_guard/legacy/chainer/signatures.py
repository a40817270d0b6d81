"""Lists the functions and methods whose old calls are now refused, or mean something else.

For example, `_functions("dropout", 2, "-train", train=True)` says that the first 2 arguments of `F.dropout` are still
in their places, that the next one was `train` and is gone, and that it defaulted to True. `arguments` acts on the rows.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from .script import Release

#: The arguments that are gone, and what takes their place.
REMOVED = {
    "train": "Use chainer.using_config('train', ...).",
    "test": "Use chainer.using_config('train', ...).",
    "use_cudnn": "Use chainer.using_config('use_cudnn', ...).",
    "deterministic": "Use chainer.using_config('cudnn_deterministic', ...).",
    "volatile": "Use chainer.no_backprop_mode().",
    "wscale": "Give initialW.",
    "scale": "Scale the initializer itself.",
    "bias": "Give initial_bias.",
    "pooling_class": "Give pooling='max'.",
    "freeze_running_statistics": "Leave it out.",
    "invoke_before_training": "Give call_before_training, or an initializer.",
    "trigger": "Give it to Trainer.extend.",
}


class OldSignature(NamedTuple):
    """How a function was called before the release `until`."""

    target: str
    until: Release
    #: How many arguments, with `self`, are still in their places.
    kept: int
    #: The names of those that followed.
    rest: tuple[str, ...]
    #: The names among them that are gone.
    removed: frozenset[str]
    #: Defaults that differ from today's.
    defaults: Mapping[str, object]
    #: "module:function" in this package. It gets today's function, and the arguments, with the rest as keywords.
    via: str
    #: Whether it also holds where one of Chainer's links makes the call for the script.
    through_links: bool = False

    @property
    def name(self) -> str:
        """Return the name that the script calls. A class stands for its `__init__`."""
        return self.target.replace(":", ".").replace(".__init__", "")

    def removed_in(self, argument: str) -> int:
        """Return the release that removed the argument. That was Chainer 2, even for most later rows."""
        late = argument in ("pooling_class", "freeze_running_statistics") or "spatial_transformer" in self.target
        if late:
            return self.until[0]
        return 2


def _rows(
    targets: str, kept: int, rest: str, via: str, until: Release = (2, 0), **defaults: object
) -> list[OldSignature]:
    """Return a row for each name in `targets`, which is "module:" and then names. In `rest`, "-" marks what is gone."""
    module, names = targets.split(":")
    removed = frozenset(word[1:] for word in rest.split() if word.startswith("-"))
    words = tuple(rest.replace("-", "").split())
    return [
        OldSignature(f"chainer{module}:{name}", until, kept, words, removed, defaults, via) for name in names.split()
    ]


def _functions(
    names: str, kept: int, rest: str, via: str = "configured", until: Release = (2, 0), **defaults: object
) -> list[OldSignature]:
    return _rows(f".functions:{names}", kept, rest, f"functions:{via}", until, **defaults)


def _links(
    names: str, kept: int, rest: str, via: str, until: Release = (2, 0), **defaults: object
) -> list[OldSignature]:
    targets = " ".join(f"{name}.__init__" for name in names.split())
    return _rows(f".links:{targets}", kept + 1, rest, f"layers:{via}", until, **defaults)


def _node(name: str, kept: int, rest: str, until: Release = (2, 0)) -> list[OldSignature]:
    return _rows(f".functions.{name}.__init__", kept + 1, rest, "layers:with_attributes", until)


def _through_links(rows: list[OldSignature]) -> list[OldSignature]:
    return [row._replace(through_links=True) for row in rows]


_LOSS = "-use_cudnn normalize cache_score class_weight ignore_label reduce"
_INITIAL = "initialW initial_bias"
_RNN = "-train -use_cudnn"
_STATISTICS = "dtype use_gamma use_beta initial_gamma initial_beta"
_CONFIGURED = "functions:configured"

(VARIABLE,) = _rows(":Variable.__init__", 2, "-volatile name grad", "variables:with_flag", volatile=False)
SIGNATURES = (
    *_functions("relu sigmoid tanh log_softmax", 1, "-use_cudnn"),
    *_functions("softmax", 1, "-use_cudnn axis"),
    *_functions("softmax_cross_entropy", 2, _LOSS),
    *_functions("sigmoid_cross_entropy", 2, "-use_cudnn normalize reduce", "sigmoid_cross_entropy"),
    *_functions("dropout", 2, "-train", train=True),
    *_functions("zoneout", 3, "-train", train=True),
    *_functions("average_pooling_2d average_pooling_nd", 4, "-use_cudnn"),
    *_functions("max_pooling_2d max_pooling_nd", 5, "-use_cudnn"),
    *_functions("spatial_pyramid_pooling_2d", 2, "-pooling_class -use_cudnn", "pyramid", (5, 0)),
    *_functions("convolution_2d", 5, "-use_cudnn cover_all -deterministic"),
    *_functions("convolution_nd", 5, "-use_cudnn cover_all"),
    *_functions("dilated_convolution_2d", 6, "-use_cudnn cover_all"),
    *_functions("deconvolution_2d", 6, "-use_cudnn -deterministic"),
    *_functions("deconvolution_nd", 6, "-use_cudnn"),
    *_functions("spatial_transformer_grid spatial_transformer_sampler", 2, "-use_cudnn", until=(3, 0)),
    *_functions("n_step_lstm n_step_bilstm", 7, _RNN, train=True),
    *_functions("n_step_gru n_step_bigru", 6, _RNN, train=True),
    *_functions("n_step_rnn n_step_birnn", 6, f"{_RNN} activation", train=True),
    *_functions("split_axis", 3, "force_tuple", force_tuple=False),
    *_functions("matmul", 4, "", "matmul", (3, 0)),
    *_through_links(
        _functions("ceil floor", 1, "", "rounding", (3, 0))
        + _functions("batch_normalization", 3, "eps running_mean running_var decay -use_cudnn", "normalize", (4, 0))
        + _functions("fixed_batch_normalization", 5, "eps -use_cudnn", "normalize_fixed")
        + _links("BatchNormalization", 2, f"eps {_STATISTICS} -use_cudnn", "batch_normalization", (5, 0))
    ),
    *_node("activation.relu:ReLU", 0, "-use_cudnn"),
    *_node("activation.sigmoid:Sigmoid", 0, "-use_cudnn"),
    *_node("activation.tanh:Tanh", 0, "-use_cudnn"),
    *_node("activation.softmax:Softmax", 0, "-use_cudnn axis"),
    *_node("activation.log_softmax:LogSoftmax", 0, "-use_cudnn"),
    *_node("loss.softmax_cross_entropy:SoftmaxCrossEntropy", 0, _LOSS),
    *_node("loss.sigmoid_cross_entropy:SigmoidCrossEntropy", 0, "-use_cudnn normalize reduce"),
    *_node("pooling.pooling_2d:Pooling2D", 4, "-use_cudnn"),
    *_node("pooling.max_pooling_nd:MaxPoolingND", 5, "-use_cudnn"),
    *_node("pooling.average_pooling_nd:AveragePoolingND", 5, "-use_cudnn"),
    *_node("connection.convolution_2d:Convolution2DFunction", 2, "-use_cudnn cover_all -deterministic"),
    *_node("connection.convolution_nd:ConvolutionND", 3, "-use_cudnn cover_all"),
    *_node("connection.deconvolution_2d:Deconvolution2DFunction", 3, "-use_cudnn -deterministic"),
    *_node("connection.deconvolution_nd:DeconvolutionND", 4, "-use_cudnn"),
    *_node("array.spatial_transformer_grid:SpatialTransformerGrid", 1, "-use_cudnn", (3, 0)),
    *_node("array.spatial_transformer_sampler:SpatialTransformerSampler", 0, "-use_cudnn", (3, 0)),
    *_rows(
        ".functions.array.resize_images:ResizeImages.__init__",
        2,
        "mode align_corners",
        _CONFIGURED,
        (7, 0),
        mode="bilinear",
        align_corners=True,
    ),
    *_rows(".functions.loss.ctc:ConnectionistTemporalClassification.__call__", 4, "", "functions:ctc", (4, 0)),
    *_links("Linear", 2, f"-wscale -bias nobias {_INITIAL}", "weighted"),
    *_links("Convolution2D", 5, f"-wscale -bias nobias -use_cudnn {_INITIAL} -deterministic", "weighted"),
    *_links("DilatedConvolution2D", 6, f"-wscale -bias nobias -use_cudnn {_INITIAL}", "weighted"),
    *_links(
        "Deconvolution2D", 5, f"-wscale -bias nobias outsize -use_cudnn {_INITIAL} -deterministic", "deconvolution"
    ),
    *_links("Maxout", 3, f"-wscale {_INITIAL}", "weighted"),
    *_links("MLPConvolution2D", 5, "-wscale activation -use_cudnn conv_init bias_init", "mlp_convolution"),
    *_links("ConvolutionND", 6, f"{_INITIAL} -use_cudnn cover_all", "n_dimensional", initial_bias=None),
    *_links("DeconvolutionND", 6, f"outsize {_INITIAL} -use_cudnn", "n_dimensional", initial_bias=0),
    *_links("Bilinear", 3, f"nobias {_INITIAL}", "bilinear", (1, 9)),
    *_links("EmbedID", 2, "ignore_label", "with_attributes", (1, 9)),
    *_links("LSTM StatelessLSTM", 2, "lateral_init upward_init bias_init forget_bias_init", "lstm"),
    *_links("StatefulZoneoutLSTM", 4, "-train", "with_attributes", train=True),
    *_links("InceptionBN", 11, "", "with_attributes", train=True),
    *_links("NStepLSTM NStepBiLSTM NStepGRU NStepBiGRU", 4, "-use_cudnn", "recurrent", (4, 0)),
    *_links("NStepRNNTanh NStepRNNReLU NStepBiRNNTanh NStepBiRNNReLU", 4, "-use_cudnn", "recurrent"),
    *_links("BatchRenormalization", 10, "-freeze_running_statistics", "renormalization", (5, 0)),
    *_rows(".links:BatchNormalization.forward", 2, "-test finetune", "layers:normalizing", test=False),
    *_rows(".links:LayerNormalization.forward", 2, "", "layers:normalizing_layer", (3, 0)),
    *_rows(".links:InceptionBN.forward", 2, "-test", "layers:in_own_mode"),
    *_rows(".links:StatefulZoneoutLSTM.forward", 2, "", "layers:in_own_mode"),
    *_rows(".links:NStepLSTM.forward NStepBiLSTM.forward", 4, "-train", _CONFIGURED, train=True),
    *_rows(".links.rnn.n_step_rnn:NStepRNNBase.forward", 3, "-train", _CONFIGURED, train=True),
    *_rows(".links.caffe.caffe_function:CaffeFunction.forward", 4, "-train", _CONFIGURED, train=True),
    *_rows(".links:VGG16Layers.forward", 3, "-test", _CONFIGURED, test=True),
    *_rows(".links:VGG16Layers.extract", 4, "-test -volatile", _CONFIGURED, test=True),
    *_rows(".links:GoogLeNet.forward", 3, "-train", _CONFIGURED, train=False),
    *_rows(".links:GoogLeNet.extract", 4, "-train -volatile", _CONFIGURED, train=False),
    *_rows(".links.model.vision.resnet:ResNetLayers.forward", 3, "-test", _CONFIGURED, test=True),
    *_rows(".links.model.vision.resnet:ResNetLayers.extract", 4, "-test -volatile", _CONFIGURED, test=True),
    *_rows(
        ".links.model.vision.resnet:BuildingBlock.forward BottleneckA.forward BottleneckB.forward",
        2,
        "-test",
        _CONFIGURED,
        test=True,
    ),
    *_rows(":Link.copyparams Chain.copyparams ChainList.copyparams", 2, "", _CONFIGURED, (5, 0), copy_persistent=False),
    *_through_links(_rows(":Link.__init__ Chain.__init__", 1, "", "order:init_link")),
    # A parameter without a shape wasn't one yet.
    *_rows(":Link.params Chain.params ChainList.params", 1, "include_uninit", _CONFIGURED, include_uninit=False),
    *_rows(
        ":Link.namedparams Chain.namedparams ChainList.namedparams",
        1,
        "include_uninit",
        _CONFIGURED,
        include_uninit=False,
    ),
    *_rows(":no_backprop_mode", 0, "", "variables:no_backprop_mode"),
    *_rows(":force_backprop_mode", 0, "", "variables:force_backprop_mode"),
    *_rows(".initializers:GlorotNormal.__init__ GlorotUniform.__init__", 3, "", "initializers:marked"),
    *_rows(".initializers:_get_initializer", 1, "-scale", "initializers:get_initializer"),
    *_rows(".datasets:get_cross_validation_datasets_random", 1, "n_fold seed", "training:folds", (7, 0)),
    *_rows(".initializer:get_fans", 1, "", "initializers:get_fans"),
    *_rows(".initializers:Orthogonal.__init__", 3, "", "initializers:marked", (6, 0)),
    *_rows(".serializers:save_npz load_npz", 4, "", "snapshots:by_filename", (3, 1)),
    *_rows(":GradientMethod.setup", 2, "", "optimizers:setup"),
    *_rows(".training:Trainer.extend", 5, "-invoke_before_training", "training:extend", (3, 0)),
    *_rows(".training:make_extension", 3, "-invoke_before_training finalizer", "training:make_extension"),
    *_rows(".training.extensions:snapshot", 2, "-trigger", "training:snapshot"),
    *_rows(".training.extensions:snapshot_object", 3, "-trigger", "training:snapshot"),
)
