# conda env create -f environment.yml
# Python comes from conda-forge and the rest from pip, which has PyMC 6 on every platform.
name: bgam
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip:
      - .[notebooks,gee]
