// The kernels that pass over rows. A grid's last axis is for trees.

#define CHUNK 2048  // rows that a block partitions at once
#define LEAST_SHARE 8192  // rows for a block that fills histograms, to repay adding up its cells

// Calls `visit(try's number, share)` for the tries that this block works on. `share(n)` is where
// its part of a try's n rows starts, or with `true` where it stops.
template <class Visit> DEVICE void for_own_tries(const Task& task, Int least_work, Visit visit) {
  const Progress wave = *task.progress;
  if (wave.n_nodes) return;
  const Int n_work = task.tries[wave.stop_try - 1].stop_work;
  const Int each = greatest(least_work, (n_work + gridDim.x - 1) / gridDim.x);
  const Int first = blockIdx.x * each, stop = first + each;
  Int number = wave.first_try;
  for (Int beyond = wave.stop_try; number < beyond;) {
    const Int middle = (number + beyond) / 2;
    if (task.tries[middle].stop_work > first) beyond = middle;
    else number = middle + 1;
  }
  for (; number < wave.stop_try && task.tries[number].first_work < stop; number++) {
    const Try& own = task.tries[number];
    const Int start = own.first_work, size = own.stop_work - start;
    if (own.is_searched)
      visit(number, [=](Int n_rows, bool stops) {
        return greatest(0, least(size, (stops ? stop : first) - start)) * n_rows / size;
      });
  }
}

// Clears the wave's new histograms, and draws its new nodes' columns.
DEVICE void prepare_wave(const Task& task) {
  const Progress wave = *task.progress;
  if (wave.n_nodes) return;
  ACROSS_GRID(i, task.first_bin[task.n_columns] * task.growth.cell_words)
    for (Int k = 0; k < wave.n_built; k++) cells_of(task, task.built[k], 0)[i] = 0;
  ACROSS_GRID(i, 2 * (wave.stop_try - wave.first_try)) {
    const Int number = wave.first_try + i / 2;
    draw_columns(task, child_of(number, i % 2), splits_of(task, number, i % 2));
  }
}

// Left rows fill their parent's stretch of the other list from its start, and right rows from its
// end. Their order depends on timing, but no sum depends on their order.
KERNEL(ROW_THREADS) partition_rows(const Task* __restrict__ tasks) {
  __shared__ int sorted[CHUNK], n_left, n_right, first_left, first_right;
  const Task& task = tasks[blockIdx.z];
  prepare_wave(task);
  for_own_tries(task, CHUNK, [&](Int number, auto share) {
    Try& own = task.tries[number];
    const Node& parent = task.nodes[own.parent];
    const Byte* bins = task.by_column + parent.column * task.n_rows;
    const int* from = list_at(task, parent.depth) + own.first_row;
    int* to = list_at(task, number ? parent.depth + 1 : 0) + own.first_row;
    const Int n_rows = own.stop_row - own.first_row, stop = share(n_rows, true);
    const bool takes_all = task.growth.row_threshold >> 32;
    for (Int first = share(n_rows, false); first < stop; first += CHUNK) {
      const Int size = least(CHUNK, stop - first);
      if (threadIdx.x == 0) n_left = n_right = 0;
      __syncthreads();
      ACROSS_BLOCK(i, size) {
        const int row = number ? from[first + i] : int(first + i);
        const bool is_right =
            number ? goes_right(task.sides[own.parent], bins[row])
                   : !(task.trains[row] && (takes_all || in_bag(task.keys[row], task.growth)));
        if (is_right) sorted[size - 1 - atomicAdd(&n_right, 1)] = row;
        else sorted[atomicAdd(&n_left, 1)] = row;
      }
      __syncthreads();
      if (threadIdx.x == 0) {
        first_left = atomicAdd(&own.n_left, n_left);
        first_right = int(n_rows - size) - atomicAdd(&own.n_right, n_right);
      }
      __syncthreads();
      ACROSS_BLOCK(i, size) to[(i < n_left ? first_left : first_right) + i] = sorted[i];
      __syncthreads();
    }
  });
}

// Shared memory adds only 32 bits at a time. The carry is right in whatever order threads come.
DEVICE void add_in_halves(unsigned* low, unsigned* high, Int term) {
  const unsigned lower = unsigned(term), before = atomicAdd(low, lower);
  const unsigned upper = unsigned(Word(term) >> 32) + (before + lower < before);
  if (upper) atomicAdd(high, upper);
}

// The histograms of the wave's smaller children. A grid's second axis is for groups of columns.
KERNEL(HISTOGRAM_THREADS) fill_histograms(const Task* __restrict__ tasks) {
  __shared__ unsigned low[SHARED_WORDS], high[SHARED_WORDS];  // (words of a cell, bins)
  const Task& task = tasks[blockIdx.z];
  const Growth& growth = task.growth;
  for (Int group = blockIdx.y; group < task.n_groups; group += gridDim.y) {
    const int first_column = task.first_column[group];
    const int n_columns = task.first_column[group + 1] - first_column;
    const int* first_bin = task.first_bin + first_column;
    const int origin = first_bin[0], n_bins = first_bin[n_columns] - origin;
    const int n_words = int(growth.cell_words);
    for_own_tries(task, LEAST_SHARE, [&](Int number, auto share) {
      const Try& own = task.tries[number];
      const Int n_rows = own.right_is_smaller ? own.n_right : own.n_left;
      const Int first = share(n_rows, false), size = share(n_rows, true) - first;
      if (!size) return;
      const int* rows = list_at(task, task.nodes[child_of(number, false)].depth) + own.first_row +
                        own.right_is_smaller * Int(own.n_left) + first;
      ACROSS_BLOCK(i, n_bins * n_words) low[i] = high[i] = 0;
      __syncthreads();
      ACROSS_BLOCK(i, size) {
        const Int row = rows[i];
        const Byte* bins = task.by_row + row * task.n_columns + first_column;
        Units units = quantise(task.gradient[row], task.hessian[row], growth);
        if (n_words == NARROW) units.hessian += shift_left(1, growth.count_shift);
        // Neighbouring threads start at different columns, and so seldom meet in a cell.
        for (int k = 0, column = threadIdx.x % n_columns; k < n_columns; k++) {
          const int at = first_bin[column] - origin + bins[column];
          add_in_halves(low + at, high + at, units.gradient);
          add_in_halves(low + n_bins + at, high + n_bins + at, units.hessian);
          if (n_words != NARROW) atomicAdd(low + 2 * n_bins + at, 1u);
          column = column + 1 < n_columns ? column + 1 : 0;
        }
      }
      __syncthreads();
      Word* cells = (Word*)cells_of(task, own.smaller_histogram, first_column);
      ACROSS_BLOCK(i, n_bins * n_words) {
        const int at = int(i) % n_words * n_bins + int(i) / n_words;
        if (const Word sum = Word(high[at]) << 32 | low[at]) atomicAdd(cells + i, sum);
      }
      __syncthreads();
    });
  }
}

// Sends all rows down the finished trees, also those that are in no bag.
KERNEL(ROW_THREADS) add_trees(const Task* __restrict__ tasks) {
  const Task& task = tasks[blockIdx.z];
  ACROSS_GRID(row, task.n_rows) {
    const Byte* bins = task.by_row + row * task.n_columns;
    int at = 0;
    while (const int left = task.tree[at].left)
      at = left + goes_right(task.tree_sides[at], bins[task.tree[at].column]);
    task.raw[row] += task.values[at];
    if (task.leaves) task.leaves[row] = at;
  }
}
