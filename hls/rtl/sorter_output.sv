// The FIFO that turns the output's back-pressure into credit. The array cannot stop, so a beat
// reserves its place here before its token goes in, and the FIFO never overflows.
`timescale 1ns / 1ps

module sorter_output #(
    parameter int WIDTH   = 65,
    parameter int LATENCY = 129  // clocks from reserve_i to valid_i; any value is safe
) (
    input  wire              clk_i,
    input  wire              rst_i,

    output wire              has_room_o,
    input  wire              reserve_i,

    input  wire              valid_i,
    input  wire  [WIDTH-1:0] data_i,

    output wire              valid_o,
    input  wire              ready_i,
    output wire  [WIDTH-1:0] data_o
);

  localparam int ADDRESS_BITS = $clog2(LATENCY + 2);  // enough for a beat on every clock

  logic [WIDTH-1:0] memory_q[0:2**ADDRESS_BITS-1];
  logic [WIDTH-1:0] head_q;
  logic head_valid_q;
  logic [ADDRESS_BITS:0] written_q, read_q, reserved_q;

  wire head_ready;
  wire read = written_q != read_q && (!head_valid_q || head_ready);

  assign has_room_o = !reserved_q[ADDRESS_BITS];

  always_ff @(posedge clk_i) begin
    if (valid_i) memory_q[written_q[ADDRESS_BITS-1:0]] <= data_i;
    if (read) head_q <= memory_q[read_q[ADDRESS_BITS-1:0]];
  end

  always_ff @(posedge clk_i) begin
    if (valid_i) written_q <= written_q + 1'b1;
    if (read) read_q <= read_q + 1'b1;
    if (reserve_i != read) reserved_q <= reserve_i ? reserved_q + 1'b1 : reserved_q - 1'b1;
    head_valid_q <= read || (head_valid_q && !head_ready);
    if (rst_i) begin
      written_q    <= '0;
      read_q       <= '0;
      reserved_q   <= '0;
      head_valid_q <= 1'b0;
    end
  end

  // Block RAM is slow from clock to output, and this stream may go on to another SLR.
  sorter_skid #(.WIDTH(WIDTH)) u_skid (
      .clk_i,
      .rst_i,
      .valid_i(head_valid_q),
      .ready_o(head_ready),
      .data_i (head_q),
      .valid_o,
      .ready_i,
      .data_o
  );

endmodule
