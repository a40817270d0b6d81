"""What Pillow, OpenCV, scikit-image, nibabel and Matplotlib have removed."""

from __future__ import annotations

from ..rows import Release

_PILLOW = ".substitutes.pillow"
_NIBABEL = ".substitutes.nibabel"
_PLOTS = ".substitutes.matplotlib"
_SKIMAGE = ".substitutes.skimage"
_PILLOW_3, _PILLOW_7, _PILLOW_10 = (Release("Pillow", number) for number in ("3.0", "7.0", "10.0"))
_SKIMAGE_18, _SKIMAGE_19 = Release("scikit-image", "0.18"), Release("scikit-image", "0.19")
_NIBABEL_4, _NIBABEL_5 = Release("nibabel", "4.0"), Release("nibabel", "5.0")
_MATPLOTLIB_3 = Release("Matplotlib", "3.0")
_WHOLE = ".substitutes.arguments"
_INTS = "Pass ints, not floats."
_GREY = "Grey levels may be higher by one."
_OPENCV = Release("opencv-python", "4.5")
_AXES = "matplotlib.axes._axes:Axes"

ROWS = [
    *(Release("Pillow", "1.0").module(name, f"PIL.{name}") for name in ("Image", "ImageDraw", "ImageFont", "ImageOps")),
    *_PILLOW_3.renamed("PIL.Image", "PIL.Image", fromstring="frombytes"),
    _PILLOW_3.name("PIL.Image:Image.tostring", "PIL.Image:Image.tobytes"),
    *(Release("Pillow", "9.0").name(f"{owner}:PILLOW_VERSION", "PIL:__version__") for owner in ("PIL", "PIL.Image")),
    _PILLOW_7.call("PIL.Image:Image.resize", f"{_PILLOW}:resize", "Pass Image.NEAREST, which was the default."),
    _PILLOW_7.call("PIL.Image:Image.thumbnail", f"{_PILLOW}:thumbnail", "Its size and pixels differ slightly."),
    _PILLOW_7.call("PIL.Image:Image.crop", f"{_PILLOW}:crop", "Pass ints. Python 2 rounded a half up."),
    _PILLOW_7.call("PIL.Image:Image.convert", f"{_PILLOW}:convert", _GREY),
    _PILLOW_7.call("PIL.ImageOps:grayscale", f"{_PILLOW}:grayscale", _GREY),
    *_PILLOW_7.calls("PIL.ImageEnhance", "Color Contrast", f"{_PILLOW}:enhancer", _GREY),
    _PILLOW_7.call("PIL.ImageOps:fit", f"{_PILLOW}:fit", "Pass Image.NEAREST, which was the default."),
    *Release("Pillow", "9.5").calls(
        "PIL.ImageDraw:ImageDraw", "ellipse rectangle", f"{_PILLOW}:draw_in_box", "Give the top left corner first."
    ),
    *_PILLOW_10.renamed("PIL.Image", "PIL.Image", ANTIALIAS="LANCZOS", LINEAR="BILINEAR", CUBIC="BICUBIC"),
    *_PILLOW_10.rebuilt("PIL.ImageDraw:ImageDraw", _PILLOW, textsize="textbbox", multiline_textsize="textbbox"),
    *_PILLOW_10.rebuilt("PIL.ImageFont:FreeTypeFont", _PILLOW, getsize="getbbox", getoffset="getbbox"),
    *_PILLOW_10.rebuilt("PIL.ImageFont:FreeTypeFont", _PILLOW, getsize_multiline="ImageDraw.multiline_textbbox"),
    *_PILLOW_10.rebuilt("PIL.ImageFont:ImageFont", _PILLOW, getsize="getbbox"),
    *Release("Pillow", "12.0").rebuilt("PIL.Image", _PILLOW, isImageType="isinstance"),
    *Release("Pillow", "12.0").renamed("PIL.ImageMath", "PIL.ImageMath", eval="unsafe_eval"),
    Release("Pillow", "13.0").call(
        "PIL.Image:fromarray", f"{_PILLOW}:fromarray", "Convert the array to the mode's type."
    ),
    _PILLOW_3.call("PIL.Image:new", f"{_WHOLE}:whole_second", _INTS),
    _PILLOW_3.call("PIL.Image:Image.paste", f"{_WHOLE}:whole_second", _INTS),
    *_OPENCV.calls("cv2", "circle line rectangle", f"{_WHOLE}:whole_points", _INTS),
    _OPENCV.call("cv2:putText", f"{_WHOLE}:whole_third", _INTS),
    _OPENCV.call("cv2:resize", f"{_WHOLE}:whole_second", _INTS),
    *Release("opencv-python", "5.0").calls(
        "cv2", "remap warpAffine warpPerspective", ".substitutes.opencv:warp", "Install OpenCV 4 for the old pixels."
    ),
    *(
        Release("scikit-image", "0.15").call(
            f"skimage.transform:{name}", f"{_SKIMAGE}_resizing:{name}", 'Pass mode="constant" and anti_aliasing=False.'
        )
        for name in ("rescale", "resize")
    ),
    *_SKIMAGE_18.rebuilt("skimage.measure", _SKIMAGE, compare_ssim="skimage.metrics.structural_similarity"),
    *_SKIMAGE_18.renamed("skimage.measure", "skimage.metrics", compare_psnr="peak_signal_noise_ratio"),
    *_SKIMAGE_18.renamed("skimage.measure", "skimage.metrics", compare_mse="mean_squared_error"),
    *_SKIMAGE_19.moved("skimage.morphology", "skimage.segmentation", "watershed"),
    *_SKIMAGE_19.moved("skimage.util", "numpy", "pad"),
    *_SKIMAGE_19.renamed("skimage.color", "skimage.color", rgb2grey="rgb2gray", grey2rgb="gray2rgb"),
    *_SKIMAGE_19.rebuilt("skimage.draw", _SKIMAGE, circle="skimage.draw.disk"),
    *(
        Release("scikit-image", "0.20").call(name, f"{_SKIMAGE}:with_channels", "Pass channel_axis.", "multichannel")
        for name in ("skimage.filters:gaussian", "skimage.metrics:structural_similarity")
    ),
    *_NIBABEL_4.rebuilt("nibabel.spatialimages:SpatialImage", _NIBABEL, get_affine="affine", get_header="header"),
    *_NIBABEL_4.rebuilt("nibabel.spatialimages:SpatialImage", _NIBABEL, get_shape="shape"),
    _NIBABEL_5.call(
        "nibabel.dataobj_images:DataobjImage.get_data", f"{_NIBABEL}:get_data", "Use numpy.asanyarray(image.dataobj)."
    ),
    _NIBABEL_5.call("nibabel:Nifti1Image", f"{_NIBABEL}:new_image", "Pass a dtype for an array of 64-bit integers."),
    *_MATPLOTLIB_3.rebuilt("matplotlib.pyplot", _PLOTS, hold="clf, or nothing for hold(True)"),
    *_MATPLOTLIB_3.rebuilt(_AXES, _PLOTS, hold="clear, or nothing for hold(True)", set_axis_bgcolor="set_facecolor"),
    *Release("Matplotlib", "3.1").rebuilt("matplotlib.mlab", _PLOTS, normpdf="scipy.stats.norm.pdf"),
    *(
        Release("Matplotlib", "3.2").call(name, f"{_PLOTS}:hist", "Pass density.", "normed")
        for name in ("matplotlib.pyplot:hist", f"{_AXES}.hist")
    ),
    Release("Matplotlib", "3.3").call("matplotlib:use", f"{_PLOTS}:use", "Leave it out.", "warn"),
    Release("Matplotlib", "3.5").call("matplotlib.pyplot:subplot", f"{_WHOLE}:whole_numbers", _INTS),
    Release("Matplotlib", "3.5").call("matplotlib.figure:Figure.add_subplot", f"{_WHOLE}:whole_numbers", _INTS),
    Release("Matplotlib", "3.8").call("matplotlib.style:use", f"{_PLOTS}:use_style", 'Write "seaborn-v0_8".'),
    *Release("Matplotlib", "3.10").rebuilt(
        "matplotlib.backends.backend_agg:FigureCanvasAgg", _PLOTS, tostring_rgb="buffer_rgba"
    ),
    *Release("Matplotlib", "3.11").moved("matplotlib.cm", "matplotlib.pyplot", "get_cmap"),
]
