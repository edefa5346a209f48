// `reference.py` on a GPU. A thread takes one row through one tree, depth first, and enters only
// the nodes that the row reaches. All terms are on a grid, so atomic additions are exact.

struct Shares {
  double left;
  double right;
};

// A split on the path from the root.
struct Frame {
  Int node;
  double reach;
  double at;
  double left;  // the value of its left child
  bool has_left;
};

FORMULA double position(double x, double cut, double steepness, double missing);
FORMULA Shares divide(double reach, double at);
FORMULA double blend(double left, double right, double at);
FORMULA double position_gradient(double left, double right, double at, double flow);
FORMULA double snap(double x, double constant);

// `Trees`, `Gates`, and X (rows, features). `frames` is (the trees' depth, threads).
#define FOREST_AND_ROWS                                                                      \
  const Int *bounds, const Int *output, const Int *left, const Int *slot, const Int *feature, \
      const double *missing, const Int *category_set, const Byte *goes_right,                \
      const double *cut, const double *steepness, const double *value, const double *X,      \
      Frame *frames, Int n_trees, Int n_rows, Int n_features, Int n_outputs

#define FRAME(depth) frames[((depth) * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x]

#define POSITION(row, split)                                                                 \
  position_in(X[(row) * n_features + feature[split]], cut[split], steepness[split],          \
              missing[split], category_set[split], goes_right)

DEVICE double position_in(double x, double cut, double steepness, double missing, Int set,
                          const Byte* goes_right) {
  if (!set) return position(x, cut, steepness, missing);
  return goes_right[set * N_BINS + Int(x >= x ? x + 1.0 : 0.0)] - 0.5;
}

// Most rows lie outside a gate, and add 0 to its sums.
DEVICE void add_to(double* sum, double term) {
  if (term != 0.0) atomicAdd(sum, term);
}

KERNEL(N_THREADS) add_scores(FOREST_AND_ROWS, const double* grids, double* scores) {
  ACROSS_GRID(i, n_trees * n_rows) {
    const Int tree = i / n_rows, row = i % n_rows;
    Int node = bounds[tree], depth = 0;
    double reach = 1.0, total = 0.0;
    while (true) {
      while (reach > 0.0 && left[node] != node) {
        const Shares shares = divide(reach, POSITION(row, slot[node]));
        if (shares.left > 0.0 && shares.right > 0.0) {  // The right child comes later.
          Frame& later = FRAME(depth++);
          later.node = left[node] + 1, later.reach = shares.right;
        }
        node = left[node] + !(shares.left > 0.0);
        reach = shares.left > 0.0 ? shares.left : shares.right;
      }
      if (reach > 0.0) total += snap(reach * value[slot[node]], grids[output[tree]]);
      if (!depth) break;
      const Frame& next = FRAME(--depth);
      node = next.node, reach = next.reach;
    }
    add_to(&scores[row * n_outputs + output[tree]], total);
  }
}

// `gradient` is that of X, or null if it is not wanted.
KERNEL(N_THREADS) add_gradients(FOREST_AND_ROWS, const double* split_grids,
                                const double* leaf_grids, const double* upstream, double* sums,
                                const double* factors, const double* row_grids, double* gradient) {
  ACROSS_GRID(i, n_trees * n_rows) {
    const Int tree = i / n_rows, row = i % n_rows;
    const double seed = upstream[row * n_outputs + output[tree]], grid = split_grids[output[tree]];
    Int node = bounds[tree], depth = 0;
    double reach = 1.0;
    while (true) {
      while (reach > 0.0 && left[node] != node) {
        const double at = POSITION(row, slot[node]);
        FRAME(depth++) = {node, reach, at, 0.0, false};
        node = left[node], reach = divide(reach, at).left;
      }
      double worth = 0.0;  // the value of the subtree that has just ended
      if (reach > 0.0) {
        worth = value[slot[node]];
        add_to(&sums[2 * node], snap(seed * reach, leaf_grids[output[tree]]));
      }
      while (depth && FRAME(depth - 1).has_left) {
        const Frame split = FRAME(--depth);
        const double d_at = position_gradient(split.left, worth, split.at, seed * split.reach);
        add_to(&sums[2 * split.node], snap(d_at, grid));
        add_to(&sums[2 * split.node + 1], snap(d_at * split.at, grid));
        if (gradient) {
          const Int own = slot[split.node];
          const double term = snap(d_at * factors[own], row_grids[row]);
          add_to(&gradient[row * n_features + feature[own]], term);
        }
        worth = blend(split.left, worth, split.at);
      }
      if (!depth) break;
      Frame& split = FRAME(depth - 1);
      split.left = worth, split.has_left = true;
      node = left[split.node] + 1, reach = divide(split.reach, split.at).right;
    }
  }
}
