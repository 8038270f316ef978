// At most one filter has the grant, a filter that waits makes it move to one that waits, and each answer
// comes out unmixed with the other filters' stale ones.
module merge_check (
    input wire                             clk,
    input wire [                      8:0] request,
    input wire [                      8:0] queries,
    input wire [9*rank_pkg::RANK_BITS-1:0] ranks
);

  localparam int RANK_BITS = rank_pkg::RANK_BITS;

  wire [8:0] grant;
  wire valid, query;
  wire [RANK_BITS-1:0] rank;

  logic [8:0] granted_q = '0, waited_q = '0;
  logic running_q = 1'b0, due_q = 1'b0;
  logic [RANK_BITS:0] answer_q;

  always_ff @(posedge clk) begin
    running_q <= 1'b1;
    granted_q <= running_q ? grant & request : '0;
    waited_q  <= running_q ? request & ~grant : '0;
    due_q     <= granted_q != '0;
    for (int n = 0; n < 9; n = n + 1) if (granted_q[n]) answer_q <= {queries[n], ranks[RANK_BITS*n+:RANK_BITS]};
  end

  sorter_merge #(.INPUTS(9), .QUERIES(2)) u_merge (
      .clk_i    (clk),
      .rst_i    (!running_q),
      .request_i(request),
      .grant_o  (grant),
      .valid_i  (granted_q),
      .queries_i(queries),
      .ranks_i  (ranks),
      .valid_o  (valid),
      .query_o  (query),
      .rank_o   (rank)
  );

  always_comb begin
    if (running_q) assert ((grant & (grant - 1'b1)) == '0);
    if (waited_q != '0) assert ((grant & waited_q) != '0);
    if (running_q) assert (valid == due_q);
    if (due_q) assert ({query, rank} == answer_q);
`ifdef WITNESS
    assert (!(due_q && granted_q[8] && request == '1));  // reachable: answers back to back
`endif
  end

endmodule
