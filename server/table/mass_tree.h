/* The sum and the least positive value of the priorities under each node of a binary tree. A node
 * is always computed afresh from its children, since adding differences would drift. */
#ifndef SERVER_TABLE_MASS_TREE_H
#define SERVER_TABLE_MASS_TREE_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

struct mass {
    double sum;
    double least; /* INFINITY if the sum is 0 */
};

#define NO_MASS ((struct mass){0, INFINITY})

/* All zero is an empty tree. */
struct mass_tree {
    size_t leaves;      /* 0 or a power of two */
    struct mass *nodes; /* the root at 1 */
};

void mass_tree_free(struct mass_tree *tree);

/* Grows the tree if need be. False if memory ran out. */
bool mass_tree_set(struct mass_tree *tree, size_t leaf, struct mass mass);

struct mass mass_tree_total(const struct mass_tree *tree);

/* The leaf, never an empty one, in which `*point` of the total lies; `*point` is left counted from
 * it. */
size_t mass_tree_find(const struct mass_tree *tree, double *point);

#endif
