# conda env create -f environment.yml && conda activate sertools && make reproduce
# conda supplies Python and make. The libraries are the pinned ones from PyPI, as parselmouth is only there.
# They have wheels for Python 3.14, on x86-64 Linux and on macOS 14 or later with Apple silicon.
name: sertools
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - make
  - pip
  - pip:
      - -r requirements.txt
