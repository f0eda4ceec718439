add_library(fw_generator STATIC
  attention.c calls.c draft.c fold_generator.c generator.c hazards.c indexing.c shapes.c tmem.c)
target_link_libraries(fw_generator PUBLIC fw_ir)
add_library(fw_judges OBJECT folds.c judge.c known_faults.c random_graphs.c)
target_link_libraries(fw_judges PUBLIC fw_test_main fw_generator fw_tools)

foreach(device reference cpu sim cuda)
  set(labels "")
  if(device STREQUAL cuda)
    set(labels gpu)
  endif()
  string(TOUPPER ${device} backend)
  fusewire_test(judges_${device} SOURCES suite.c LIBS fw_judges LABELS ${labels})
  target_compile_definitions(test_judges_${device} PRIVATE JUDGED_BACKEND=FW_BACKEND_${backend})
  fusewire_pytest(numpy_${device} LABELS ${labels} ARGS test_numpy.py --device ${device})
  fusewire_pytest(attention_${device} LABELS ${labels} ARGS test_attention.py --device ${device})
  fusewire_pytest(tmem_${device} LABELS ${labels} ARGS test_tmem.py --device ${device})
endforeach()

if(NOT FUSEWIRE_SANITIZE) # PyTorch was not built with the sanitizers
  fusewire_pytest(huge_sim ARGS test_huge.py --device sim -k "not attention")
  fusewire_pytest(huge_cuda LABELS gpu ARGS test_huge.py --device cuda)
endif()
