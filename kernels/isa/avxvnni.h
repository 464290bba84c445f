// This header targets AVX2 with AVX-VNNI, as on Intel's client CPUs since Alder Lake.
#pragma once

#include "isa/vectors256.h"

#define VNNI_ENCODING "%{vex%} "
#include "isa/vnni_dot.h"
