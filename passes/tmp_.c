typedef int unused_;
