"""Apply ncnn's own `substract_mean_normalize` to a pixel."""

import job
import ncnn
import numpy as np

if __name__ == "__main__":
    inputs, options = job.receive()
    mat = ncnn.Mat(inputs["pixel"]).clone()
    for mean, norm in options["calls"]:
        mat.substract_mean_normalize(mean, norm)
    job.deliver("pixel", np.array(mat))
