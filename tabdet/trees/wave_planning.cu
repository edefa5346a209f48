// Which nodes are split next, as `_best_first` in `grower.py` has it. A block plans one tree.

#define WORK_OF_A_TRY 256  // in rows: what even an empty one costs
#define SMALL_HEAP 1024

DEVICE Node new_leaf(Sums sums, int depth, Int key, double lowest, double highest) {
  Node node = {};
  set_sums(node, sums);
  node.depth = depth, node.key = key, node.lowest = lowest, node.highest = highest;
  return node;
}

KERNEL(SEARCH_THREADS) start_trees(const Task* __restrict__ tasks) {
  const Task& task = tasks[blockIdx.z];
  ACROSS_BLOCK(i, task.growth.max_leaves) task.needed_after[i] = 0;
  if (threadIdx.x) return;
  task.built[0] = 0;
  task.nodes[0] = new_leaf({0, 0, 0}, 0, task.growth.column_source, -INFINITE, INFINITE);
  task.tries[0] = {0, 0, task.n_rows, 0, task.n_rows + WORK_OF_A_TRY, 0, 0, 0, 0, false, true};
  *task.progress = {0, 1, 1, 0, 0};
}

// Gives a new node the best of its columns' splits. The lowest column wins a tie.
DEVICE void adopt_split(const Task& task, Int number, bool is_right) {
  Node& node = task.nodes[child_of(number, is_right)];
  if (!number) set_sums(node, sums_of_root(task));
  if (!task.tries[number].is_searched || !can_split(node.count, node.depth, task.growth)) return;
  const Split* splits = splits_of(task, number, is_right);
  const double to_beat = score_to_beat(sums_of(node), node.lowest, node.highest, task.growth);
  double score = to_beat + task.growth.min_gain;
  int column = -1;
  for (int other = 0; other < task.n_columns; other++)
    if (splits[other].is_drawn && splits[other].score > score)
      score = splits[other].score, column = other;
  if (column < 0) return;
  const Split& best = splits[column];
  node.gain = score - to_beat, node.column = column;
  node.threshold = best.threshold, node.missing_right = best.missing_right;
  node.left_gradient = best.left.gradient, node.left_hessian = best.left.hessian;
  node.left_count = best.left.count;
  task.sides[child_of(number, is_right)] = best.sides;
}

// As `add_children` in `growth_rules.py`.
DEVICE void add_children(const Task& task, Node& node, Int index) {
  const Sums sums = {node.left_gradient, node.left_hessian, node.left_count};
  Node &left = task.nodes[index], &right = task.nodes[index + 1];
  const double lowest = node.lowest, highest = node.highest;
  node.left = int(index);
  left = new_leaf(sums, node.depth + 1, draw(node.key, -1), lowest, highest);
  right = new_leaf(minus(sums_of(node), sums), node.depth + 1, draw(node.key, -2), lowest, highest);
  if (const double direction = task.direction[node.column]) {
    double middle = 0.0;
    middle += bounded_step(sums_of(left), lowest, highest, task.growth).step * 0.5;
    middle += bounded_step(sums_of(right), lowest, highest, task.growth).step * 0.5;
    (direction < 0 ? right : left).highest = middle;
    (direction > 0 ? right : left).lowest = middle;
  }
}

DEVICE int histogram_of(const Task& task, Int node) {
  const Int origin = (node + 1) / 2;
  const Try& own = task.tries[origin];
  const bool is_right = node != child_of(origin, false);
  return is_right == own.right_is_smaller ? own.smaller_histogram : own.larger_histogram;
}

// Returns whether the children are to be searched.
DEVICE bool add_try(const Task& task, Progress& wave, Int parent, bool is_last) {
  const Int number = wave.stop_try++, index = child_of(number, false), origin = (parent + 1) / 2;
  add_children(task, task.nodes[parent], index);
  const bool right_is_smaller = task.nodes[index + 1].count < task.nodes[index].count;
  const Node& larger = task.nodes[index + !right_is_smaller];
  const bool is_searched = !is_last && can_split(larger.count, larger.depth, task.growth);
  const Try above = task.tries[origin];
  const bool is_right = parent != child_of(origin, false);
  const Int first_row = above.first_row + is_right * Int(above.n_left);
  const Int n_rows = is_right ? above.n_right : above.n_left;
  const Int first_work = number == wave.first_try ? 0 : task.tries[number - 1].stop_work;
  const Int stop_work = first_work + is_searched * (n_rows + WORK_OF_A_TRY);
  task.tries[number] = {parent, first_row, first_row + n_rows, first_work, stop_work,
                        0, histogram_of(task, parent), 0, 0, right_is_smaller, is_searched};
  return is_searched;
}

// A leaf that has once fallen out of the best-first tree never returns, so its histogram is free.
// At most half as many splits as the tree may have leaves are untried, and each needs two.
DEVICE void hand_out_histograms(const Task& task, Progress& wave) {
  wave.n_built = 0;
  int free = 0;
  for (Int number = wave.first_try; number < wave.stop_try; number++) {
    if (!task.tries[number].is_searched) continue;
    while (task.needed_after[free] == wave.n_waves) free++;
    task.tries[number].smaller_histogram = task.built[wave.n_built++] = free++;
  }
}

// A heap of the leaves that can be split: the highest gain first, and on a tie the earliest made.
DEVICE bool precedes(Leaf a, Leaf b) {
  return a.gain > b.gain || (a.gain == b.gain && a.position < b.position);
}

DEVICE void push(Leaf* heap, int& size, Leaf leaf) {
  int at = size++;
  for (; at && precedes(leaf, heap[(at - 1) / 2]); at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
  heap[at] = leaf;
}

DEVICE Leaf pop(Leaf* heap, int& size) {
  const Leaf first = heap[0], last = heap[--size];
  int at = 0;
  for (int child = 1; child < size; at = child, child = 2 * child + 1) {
    child += child + 1 < size && precedes(heap[child + 1], heap[child]);
    if (!precedes(heap[child], last)) break;
    heap[at] = heap[child];
  }
  heap[at] = last;
  return first;
}

// Grows the tree best leaf first from its root, as far as the gains are known, and tries the splits
// on the way that are still untried. The tree is finished once no new node needs a search.
DEVICE void replay(const Task& task) {
  __shared__ Leaf small_heap[SMALL_HEAP];
  Leaf* heap = task.growth.max_leaves <= SMALL_HEAP ? small_heap : task.heap;
  Progress wave = *task.progress;
  wave.first_try = wave.stop_try, wave.n_waves++;
  const Int n_wanted = task.growth.max_leaves - 1;
  Int n_splits = 0, last_try = -1;
  int size = 0;
  bool is_finished = true;
  const auto keep = [&](Int position, Int node) {
    task.kept[position] = node, task.tree[position].left = 0;
    if (task.nodes[node].gain > 0) push(heap, size, {task.nodes[node].gain, position});
  };
  for (keep(0, 0); size && n_splits < n_wanted; n_splits++) {
    const Int position = pop(heap, size).position, node = task.kept[position];
    if (!task.nodes[node].left) {
      task.needed_after[histogram_of(task, node)] = int(wave.n_waves);
      // The first untried split is sure to be kept. Room must remain even if all others are wasted.
      if (last_try < 0) last_try = task.most_tries - (n_wanted - n_splits - 1);
      if (wave.stop_try > last_try) {
        is_finished = false;
        continue;
      }
      is_finished &= !add_try(task, wave, node, n_splits == n_wanted - 1);
    }
    task.tree[position].left = int(2 * n_splits + 1);
    keep(2 * n_splits + 1, task.nodes[node].left);
    keep(2 * n_splits + 2, task.nodes[node].left + 1);
  }
  hand_out_histograms(task, wave);
  wave.n_nodes = is_finished ? 2 * n_splits + 1 : 0;
  *task.progress = wave;
}

KERNEL(SEARCH_THREADS) plan_wave(const Task* __restrict__ tasks) {
  const Task& task = tasks[blockIdx.z];
  const Progress wave = *task.progress;
  if (wave.n_nodes) return;
  ACROSS_BLOCK(i, wave.first_try ? 2 * (wave.stop_try - wave.first_try) : 1)
    adopt_split(task, wave.first_try + i / 2, i % 2);
  __syncthreads();
  if (threadIdx.x == 0) replay(task);
  __syncthreads();
  ACROSS_BLOCK(position, task.progress->n_nodes) {
    Node node = task.nodes[task.kept[position]];
    node.left = task.tree[position].left;
    task.tree[position] = node;
    task.tree_sides[position] = node.left ? task.sides[task.kept[position]] : Sides{};
    task.values[position] = leaf_value(sums_of(node), node.lowest, node.highest, task.growth);
  }
}
