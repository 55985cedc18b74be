# @package _global_
# The EnDeC paper's protocol: 3,066 files per class, split by file into 9,792 / 1,224 / 1,248.
# Nearly every test image has duplicates in the training split.
data:
  split: file
  val: 0.0998
  test: 0.10176
