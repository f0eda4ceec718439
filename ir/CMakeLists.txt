add_library(fw_ir STATIC
  access.c apply.c argument.c build.c build_attention.c build_bindings.c build_index.c
  build_matmul.c build_random.c build_tmem.c build_view.c dtype.c expr.c expr_bounds.c expr_walk.c
  graph.c kir_build.c kir_print.c kir_verify.c lex.c op_call.c parse.c parser.c print.c
  signature.c source.c tape.c verify.c)
target_link_libraries(fw_ir PUBLIC fw_support)
