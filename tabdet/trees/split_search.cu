// `splits.py` as one kernel. A block takes one column of a try: it subtracts the smaller child's
// histogram from the parent's, and for each child scans, scores and chooses.

#define SEGMENT 16  // bins that one thread adds up in turn

struct Scratch {
  Sums cells[256];
  Sums running[256];  // in order of rank, added up within each segment
  double keys[256];
  double scores[256];  // by thread
  int choices[256];  // by thread: twice the last rank to go left, plus 1 if missing values go right
  int ranks[256];
};

// Sets what is compared with a threshold: a bin, its side of a random cut, or a category's rank.
// Returns the random cut, or 0.
DEVICE int rank_bins(Scratch& s, int n_bins, const Task& task, Int column, Int key, Sums whole) {
  const Growth& growth = task.growth;
  int cut = 0;
  if (task.is_category[column]) {
    ACROSS_BLOCK(bin, n_bins)
      s.keys[bin] = bin && is_ranked(s.cells[bin], growth) ? category_key(s.cells[bin], whole)
                                                           : INFINITE;
    __syncthreads();
    ACROSS_BLOCK(bin, n_bins) {
      const double own = s.keys[bin];
      int rank = 0;
      for (int other = 1; other < n_bins && own < INFINITE; other++)
        rank += other <= bin ? s.keys[other] <= own : s.keys[other] < own;
      s.ranks[bin] = rank;
    }
  } else if (growth.draws_thresholds) {
    int highest = n_bins - 1, lowest = 1;
    while (highest && !s.cells[highest].count) highest--;
    while (lowest < highest && !s.cells[lowest].count) lowest++;
    cut = int(random_threshold(key, column, least(lowest, highest), highest));
    ACROSS_BLOCK(bin, n_bins) s.ranks[bin] = (bin > 0) + (bin > cut);
  } else {
    ACROSS_BLOCK(bin, n_bins) s.ranks[bin] = int(bin);
  }
  __syncthreads();
  return cut;
}

DEVICE void scan(Scratch& s, int n_bins, bool is_reordered) {
  ACROSS_BLOCK(rank, n_bins) {
    Sums own = is_reordered ? Sums{0, 0, 0} : s.cells[rank];
    for (int bin = 0; is_reordered && bin < n_bins; bin++)
      if (s.ranks[bin] == rank) own = plus(own, s.cells[bin]);
    s.running[rank] = own;
  }
  __syncthreads();
  ACROSS_BLOCK(segment, (n_bins + SEGMENT - 1) / SEGMENT)
    for (Int rank = segment * SEGMENT + 1; rank < least(n_bins, (segment + 1) * SEGMENT); rank++)
      s.running[rank] = plus(s.running[rank - 1], s.running[rank]);
  __syncthreads();
}

DEVICE Sums up_to(const Scratch& s, int rank) {
  Sums sums = s.running[rank];
  for (int end = SEGMENT; end <= rank; end += SEGMENT) sums = plus(sums, s.running[end - 1]);
  return sums;
}

DEVICE Sums left_of(const Scratch& s, int choice) {
  return choice % 2 ? minus(up_to(s, choice / 2), s.running[0]) : up_to(s, choice / 2);
}

// Leaves the best score and choice at index 0. The lowest choice wins a tie.
DEVICE void choose(Scratch& s, int n_bins, const Task& task, Int column, const Node& node) {
  const unsigned own = threadIdx.x;
  const int n_sides = s.running[0].count ? 2 : 1;  // With no missing value, both would tie.
  s.scores[own] = -INFINITE, s.choices[own] = 0;
  ACROSS_BLOCK(rank, n_bins)
    for (int choice = 2 * int(rank); choice < 2 * rank + n_sides; choice++) {
      const Sums left = left_of(s, choice), whole = sums_of(node);
      const double score = task.growth.is_constrained
                               ? constrained_score(left, whole, node.lowest, node.highest,
                                                   task.direction[column], task.growth)
                               : split_score(left, whole, task.growth);
      if (score > s.scores[own]) s.scores[own] = score, s.choices[own] = choice;
    }
  for (unsigned reach = 1; reach < blockDim.x; reach *= 2) {
    __syncthreads();
    const unsigned other = own + reach;
    if (own & (2 * reach - 1) || other >= blockDim.x) continue;
    if (s.scores[other] > s.scores[own] ||
        (s.scores[other] == s.scores[own] && s.choices[other] < s.choices[own]))
      s.scores[own] = s.scores[other], s.choices[own] = s.choices[other];
  }
  __syncthreads();
}

// As `_record` in `splits.py`.
DEVICE void write_split(Split& split, const Scratch& s, int n_bins, int cut, bool is_category,
                        Int n_rows) {
  ACROSS_BLOCK(word, 256 / 32) {
    const Sums left = left_of(s, s.choices[0]);
    const bool missing_right = s.running[0].count ? s.choices[0] % 2 : n_rows > 2 * left.count;
    int last = s.choices[0] / 2, next = last + 1;
    const Int n_before = up_to(s, last).count;
    while (n_before < n_rows && up_to(s, next).count == n_before) next++;
    last = n_before == n_rows ? 255 : !last ? 0 : cut ? cut : last + (next - last - 1) / 2;
    unsigned bits = 0;
    for (int bit = 0, bin = int(word) * 32; bit < 32; bit++, bin++) {
      const int position = !is_category ? bin : bin < n_bins ? s.ranks[bin] : 0;
      bits |= unsigned(position ? position > last : missing_right) << bit;
    }
    split.sides.words[word] = bits;
    if (word == 0) {
      split.score = s.scores[0], split.left = left;
      split.threshold = short(last), split.missing_right = missing_right;
    }
  }
}

KERNEL(SEARCH_THREADS) search_splits(const Task* __restrict__ tasks) {
  __shared__ Scratch s;
  const Task& task = tasks[blockIdx.z];
  const Growth& growth = task.growth;
  const Progress wave = *task.progress;
  if (wave.n_nodes) return;
  const Int n_items = (wave.stop_try - wave.first_try) * task.n_columns;
  for (Int item = blockIdx.x; item < n_items; item += gridDim.x) {
    const Int number = wave.first_try + item / task.n_columns, column = item % task.n_columns;
    const Try& own = task.tries[number];
    if (!own.is_searched) continue;
    const int n_stored = task.first_bin[column + 1] - task.first_bin[column];
    const int n_bins = int(greatest(3, n_stored));  // A random cut has three ranks.
    Int* smaller = cells_of(task, own.smaller_histogram, column);
    Int* larger = cells_of(task, own.larger_histogram, column);
    if (number) ACROSS_BLOCK(i, n_stored * growth.cell_words) larger[i] -= smaller[i];
    for (int is_right = 0; is_right < (number ? 2 : 1); is_right++) {
      Node node = task.nodes[child_of(number, is_right)];
      if (!number) set_sums(node, sums_of_root(task));
      Split& split = splits_of(task, number, is_right)[column];
      if (!split.is_drawn || !can_split(node.count, node.depth, growth)) continue;
      const Int* cells = is_right == own.right_is_smaller ? smaller : larger;
      __syncthreads();
      ACROSS_BLOCK(bin, n_bins)
        s.cells[bin] = bin < n_stored ? read_cell(cells, bin, growth) : Sums{0, 0, 0};
      __syncthreads();
      const int cut = rank_bins(s, n_bins, task, column, node.key, sums_of(node));
      scan(s, n_bins, task.is_category[column] || growth.draws_thresholds);
      choose(s, n_bins, task, column, node);
      write_split(split, s, n_bins, cut, task.is_category[column], node.count);
    }
  }
}
