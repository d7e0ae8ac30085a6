"""Notebook output, plots, exports, the papermill runner and the Sphinx report."""
