"""LMDB databases of Caffe's and Caffe2's records."""
