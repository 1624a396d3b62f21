"""Networks for patch tokens that tile the frame. Not part of the paper."""
