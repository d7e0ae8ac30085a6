"""Speech emotion recognition across speakers and languages: the layer under the notebooks."""

__version__ = "0.4.0"
