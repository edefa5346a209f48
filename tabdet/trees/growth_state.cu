// What the kernels keep about a tree while it grows. `cuda_grower.py` has the outline.
//
// As in `waves.py`, a speculative split is a *try*. Try 0 makes the root. Try n makes nodes 2n - 1
// and 2n. The smaller of the two gets a free histogram, and the larger takes over its parent's.

struct Sums {
  Int gradient;
  Int hessian;
  Int count;
  DEVICE Int operator[](int i) const { return i == 0 ? gradient : i == 1 ? hessian : count; }
};

struct Units {
  Int gradient;
  Int hessian;
};

struct Step {
  double step;
  double score;
};

// A bit for each bin, which is set if it goes right.
struct Sides {
  unsigned words[8];
};

struct Split {
  double score;
  Sums left;
  Sides sides;
  short threshold;
  short missing_right;
  int is_drawn;  // whether this node may use this column
};

struct Try {
  Int parent;
  Int first_row;  // The parent's rows are at these places in the list...
  Int stop_row;
  Int first_work;  // ...and these in all the work of the wave, which blocks share out.
  Int stop_work;
  int smaller_histogram;
  int larger_histogram;
  int n_left;  // of this worker's rows
  int n_right;
  int right_is_smaller;
  int is_searched;  // If not, the children stay leaves, and need no rows or histograms.
};

struct Leaf {
  double gain;
  Int position;  // in the finished tree
};

// What the host looks at.
struct Progress {
  Int first_try;  // of the latest wave
  Int stop_try;
  Int n_built;  // histograms, in that wave
  Int n_waves;
  Int n_nodes;  // 0 until the tree is finished
};

struct Task {
  Growth growth;
  Int n_rows;
  Int n_columns;
  Int n_groups;
  Int most_tries;
  // The table:
  const Byte* by_row;
  const Byte* by_column;
  const Int* keys;
  const bool* is_category;
  const double* direction;
  const Int* column_lists;  // or null
  const int* first_bin;  // (columns + 1), in a histogram
  const int* first_column;  // (groups + 1): a group's histogram fits in shared memory
  // The member's rows:
  const float* gradient;
  const float* hessian;
  const bool* trains;
  double* raw;
  Int* leaves;  // or null
  // Workspace:
  int* lists;  // (2, rows): each node's rows lie together, in the half for its depth's parity
  Int* histograms;  // (leaves, bins, words)
  int* needed_after;  // (leaves): the last wave after which a leaf still needed each histogram
  Try* tries;
  Node* nodes;
  Sides* sides;
  Split* splits;  // (the wave's nodes, columns)
  Leaf* heap;  // if shared memory is too small for it
  Int* kept;  // the node at each position of the finished tree
  double* values;
  // The result:
  Progress* progress;
  Node* tree;
  Sides* tree_sides;
  int* built;  // which histograms the latest wave fills
};

FORMULA Units quantise(double gradient, double hessian, const Growth& growth);
FORMULA bool in_bag(Int keys, const Growth& growth);
FORMULA Int draw(Int source, Int keys);
FORMULA Int lot_of_column(Int key, Int column, Int n_left);
FORMULA Sums unpack(Int first, Int second, Int last, const Growth& growth);
FORMULA Sums minus(Sums whole, Sums part);
FORMULA bool can_split(Int count, Int depth, const Growth& growth);
FORMULA Int random_threshold(Int key, Int column, Int lowest, Int highest);
FORMULA double split_score(Sums left, Sums whole, const Growth& growth);
FORMULA Step bounded_step(Sums sums, double lowest, double highest, const Growth& growth);
FORMULA double constrained_score(Sums left, Sums whole, double lowest, double highest,
                                 double direction, const Growth& growth);
FORMULA double score_to_beat(Sums sums, double lowest, double highest, const Growth& growth);
FORMULA double category_key(Sums level, Sums node);
FORMULA bool is_ranked(Sums level, const Growth& growth);
FORMULA double leaf_value(Sums sums, double lowest, double highest, const Growth& growth);

DEVICE Sums plus(Sums a, Sums b) {
  return {a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count};
}

DEVICE Sums sums_of(const Node& node) { return {node.gradient, node.hessian, node.count}; }

DEVICE void set_sums(Node& node, Sums sums) {
  node.gradient = sums.gradient, node.hessian = sums.hessian, node.count = sums.count;
}

DEVICE bool goes_right(const Sides& sides, int bin) {
  return sides.words[bin >> 5] >> (bin & 31) & 1;
}

// The root counts as the left child of try 0, whose right child has the rows outside the bag.
DEVICE Int child_of(Int number, bool is_right) { return number ? 2 * number - 1 + is_right : 0; }

DEVICE int* list_at(const Task& task, Int depth) { return task.lists + (depth & 1) * task.n_rows; }

DEVICE Int* cells_of(const Task& task, Int histogram, Int column) {
  const Int bin = histogram * task.first_bin[task.n_columns] + task.first_bin[column];
  return task.histograms + bin * task.growth.cell_words;
}

DEVICE Sums read_cell(const Int* cells, Int bin, const Growth& growth) {
  const Int* cell = cells + bin * growth.cell_words;
  return unpack(cell[0], cell[1], cell[growth.cell_words - 1], growth);
}

DEVICE Sums sums_of_root(const Task& task) {
  Sums whole = {0, 0, 0};
  for (Int bin = 0; bin < task.first_bin[1]; bin++)
    whole = plus(whole, read_cell(task.histograms, bin, task.growth));
  return whole;
}

// (columns): the best splits of one of the wave's new nodes.
DEVICE Split* splits_of(const Task& task, Int number, bool is_right) {
  return task.splits + (2 * (number - task.progress->first_try) + is_right) * task.n_columns;
}
