// Credit is enough: beats come out in order, with none lost or repeated, under any back-pressure.
module output_check (
    input wire clk,
    input wire send,
    input wire ready
);

  localparam int LATENCY = 2;

  logic running_q = 1'b0, waiting_q = 1'b0;
  logic [LATENCY-1:0] in_flight_q = '0;
  logic [2:0] next_in_q = '0, next_out_q = '0;  // each beat carries its number

  wire has_room, valid;
  wire [2:0] data;
  wire reserve = running_q && send && has_room;

  always_ff @(posedge clk) begin
    running_q   <= 1'b1;
    waiting_q   <= running_q && valid && !ready;
    in_flight_q <= {in_flight_q, reserve};
    next_in_q   <= next_in_q + in_flight_q[LATENCY-1];
    next_out_q  <= next_out_q + (running_q && valid && ready);
  end

  sorter_output #(.WIDTH(3), .LATENCY(LATENCY)) u_output (
      .clk_i     (clk),
      .rst_i     (!running_q),
      .has_room_o(has_room),
      .reserve_i (reserve),
      .valid_i   (in_flight_q[LATENCY-1]),
      .data_i    (next_in_q),
      .valid_o   (valid),
      .ready_i   (ready),
      .data_o    (data)
  );

  always_comb begin
    if (running_q && valid) assert (data == next_out_q && next_out_q != next_in_q);
    if (waiting_q) assert (valid);
`ifdef WITNESS
    assert (!(running_q && !has_room && next_in_q < next_out_q));  // reachable: full, after wrapping round
`endif
  end

endmodule
