// As `drawn_columns.py`, which describes `task.column_lists`. One thread serves one node.

DEVICE Int parent_of(const Task& task, Int node) { return task.tries[(node + 1) / 2].parent; }

DEVICE bool holds(const Int* lists, Int number, Int entry) {
  Int low = lists[number], high = lists[number + 1];
  while (high - low > 1) {
    const Int middle = (low + high) / 2;
    (lists[middle] <= entry ? low : high) = middle;
  }
  return lists[low] == entry;
}

DEVICE void allow_by_sets(const Task& task, Int node, Split* splits) {
  const Int* lists = task.column_lists;
  for (Int column = 0; column < task.n_columns; column++) splits[column].is_drawn = false;
  const Int parent = parent_of(task, node), last = task.nodes[parent].column;
  for (Int at = lists[last]; at < lists[last + 1]; at++) {
    const Int own = lists[at];
    bool is_open = true;
    for (Int above = parent; above && is_open;) {
      above = parent_of(task, above);
      is_open = holds(lists, task.nodes[above].column, own);
    }
    for (Int i = lists[own]; is_open && i < lists[own + 1]; i++) splits[lists[i]].is_drawn = true;
  }
}

DEVICE void allow_pairwise(const Task& task, Int node, Split* splits) {
  const Int* lists = task.column_lists;
  Int first = -1, second = -1;
  while (node) {
    node = parent_of(task, node);
    const Int above = task.nodes[node].column;
    for (Int at = lists[above]; at < lists[above + 1]; at++)
      if (lists[at] != first) second = first, first = lists[at];
  }
  for (Int column = 0; column < task.n_columns; column++) {
    int n_used = (first >= 0) + (second >= 0);
    for (Int at = lists[column]; first >= 0 && at < lists[column + 1]; at++)
      n_used += lists[at] != first && lists[at] != second;
    splits[column].is_drawn = n_used <= 2 && lists[column] < lists[column + 1];
  }
}

DEVICE void draw_columns(const Task& task, Int node, Split* splits) {
  const bool is_free = !task.column_lists;
  Int n_left = task.n_columns, n_wanted = task.growth.n_drawn_columns;
  if (!is_free) {
    if (node && task.column_lists[0] != task.n_columns + 1) allow_by_sets(task, node, splits);
    else allow_pairwise(task, node, splits);
    for (Int column = 0; column < task.n_columns; column++) n_left -= !splits[column].is_drawn;
  }
  const Int key = task.nodes[node].key;
  for (Int column = 0; column < task.n_columns; column++) {
    if (!is_free && !splits[column].is_drawn) continue;
    const bool drawn = n_wanted >= n_left || lot_of_column(key, column, n_left) < n_wanted;
    splits[column].is_drawn = drawn;
    n_wanted -= drawn, n_left--;
  }
}
