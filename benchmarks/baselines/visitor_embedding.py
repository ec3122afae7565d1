"""The embedding pipeline of VISITOR's authors. Usage: visitor_embedding.py FRAMES.npy OUT.npz"""

import sys
import warnings

import numpy as np
from sklearn.decomposition import PCA
from umap import UMAP

warnings.simplefilter("ignore", FutureWarning)
frames_path, output_path = sys.argv[1:]
components = PCA(50).fit_transform(np.load(frames_path).astype(np.float32))
np.savez(
    output_path,
    components=components,
    positions=UMAP(n_neighbors=30, min_dist=0.15).fit_transform(components),
)
