// Counts each line of float32 `values` (lines, rows) by its exponent fields, for `fixed_point.py`.
KERNEL(256) count_exponents(const int* values, Int n_lines, Int n_rows, Word* counts) {
  __shared__ unsigned own[256];
  for (Int line = blockIdx.y; line < n_lines; line += gridDim.y) {
    ACROSS_BLOCK(field, 256) own[field] = 0;
    __syncthreads();
    ACROSS_GRID(row, n_rows) atomicAdd(own + (values[line * n_rows + row] >> 23 & 255), 1u);
    __syncthreads();
    ACROSS_BLOCK(field, 256)
      if (own[field]) atomicAdd(counts + line * 256 + field, Word(own[field]));
    __syncthreads();
  }
}
