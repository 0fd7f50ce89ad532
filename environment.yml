# conda env create -f environment.yml
# Python and numba come from conda-forge, as numba has no wheels for Intel Macs; the rest from pip.
name: bgam
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - numba>=0.65,<0.69
  - pip
  - pip:
      - .[notebooks,gee]
