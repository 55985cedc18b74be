"""Inference with a trained model: the model file, calibration, predictions, saliency maps and ONNX export."""
