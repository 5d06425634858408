"""Text recognition (`task: transcribe`): reading lines of text with a CTC network.

A sample is an image with any number of text lines. After preprocessing, each line is a strip of
the network's input height and of any width. The network gives one column of class scores for
every `stride` pixels of a line; class 0 is the CTC blank, and the others are characters.
"""
